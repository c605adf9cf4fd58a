import gzip
import io
import os
import pickle
import struct
import tarfile
import zipfile

import pytest

from edgehaul_core.errors import CorruptModelError, NotFoundError, UnsupportedModelError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.binary.source import open_source
from support.om_files import write_om

TORCH_MAGIC = 0x1950A86A20F9469CFC6C


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, bytes(100_000))
    return content.getvalue()


FOREIGN = [
    (b"PICO" + bytes(60), "PICO"),
    (zipped("manifest.json", "data/model_0/model_meta.json", "data/kernels"), "OM2"),
    (zipped("archive/data.pkl", "archive/data/0"), "PyTorch checkpoint"),
    (pickle.dumps(TORCH_MAGIC, protocol=2), "PyTorch checkpoint"),
    (pickle.dumps(TORCH_MAGIC, protocol=4), "PyTorch checkpoint"),
    (pickle.dumps({"weights": [1.0]}), "Python pickle"),
    (zipped("config.json", "model.weights.h5"), "Keras"),
    (b"\x89HDF\r\n\x1a\n", "HDF5"),
    (b"GGUF\3\0\0\0", "GGUF"),
    (struct.pack("<Q", 0x120108) + b'{"w":{}}', "safetensors"),
    (b'<?xml version="1.0"?>\n<net name="a">', "OpenVINO"),
]
NO_MODEL = [
    (b"", "empty"),
    (b"IM", "truncated"),
    (bytes(5000), "nothing but zeros"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    (b"\n\n<!DOCTYPE html>\n<html>", "saved web page"),
    (b"\xef\xbb\xbf<HTML>", "saved web page"),
    (b'<?xml version="1.0"?><Error>', "saved web page"),
    (b"404: Not Found", "text file .*404: Not Found"),
    (zipped("net.onnx"), "zip archive"),
    (zipped("x.npy"), r"\.npz"),
    (gzip.compress(b"model"), "compressed archive"),
    (tarfile.TarInfo("net.onnx").tobuf(), "tar archive"),
    (b"\x89PNG\r\n", "image"),
    (bytes(range(255, 0, -1)), "encrypted"),
]


@pytest.mark.parametrize(
    ("error", "content", "what"),
    [(UnsupportedModelError, *case) for case in FOREIGN] + [(CorruptModelError, *case) for case in NO_MODEL],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, error, content, what):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(error) as refusal:
        read_header(tmp_path / "net.onnx")
    assert refusal.match(f"^net.onnx .*{what}") and refusal.value.hint


def test_a_real_model_of_another_format_is_named(data):
    with pytest.raises(UnsupportedModelError, match="Paddle"):
        read_header(data / "paddle/ocr_cls/inference.pdmodel")


def test_the_suffix_plays_no_part(tmp_path):
    assert read_header(write_om(tmp_path / "net.onnx")).format == "om"


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "not exist"), ("a\0b", "not exist"), (".", "a folder"), ("pipe", "a pipe")]
)
def test_a_path_must_name_a_file(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NotFoundError, match=message):
        read_header(tmp_path / name)


def test_a_file_that_shrinks_while_it_is_read_is_reported(tmp_path):
    with open_source(write_om(tmp_path / "net.om")) as source:
        os.truncate(tmp_path / "net.om", 10)
        with pytest.raises(CorruptModelError, match="shrank"):
            source.read(0, 256)
