"""The header of an `.ncnn` file."""

import pytest

from edgehaul_core.errors import CorruptModelError, VersionMismatchError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.ncnn_model import FreeSizes
from support.board import deploy
from support.ncnn_files import ncnn_relu, write_ncnn


def test_inspect_shows_the_model_s_own_names_and_their_blobs(tmp_path):
    path = write_ncnn(tmp_path / "net.bin", shape=("n", 1, "h", None), free_sizes=FreeSizes(64, 32))
    header = read_header(path)
    assert (header.format, header.operators) == ("ncnn", {"Input": 1, "ReLU": 1})
    assert list(map(str, header.inputs + header.outputs)) == ["x: float32 [n, 1, h, ?]", "y: float32 [n, 1, h, ?]"]
    shown = " ".join(deploy("inspect", path, timeout=60).stdout.split())
    assert "multiples of 32 from 64" in shown and "row by row" in shown and "x in0 0 y out0 0" in shown


def test_every_truncation_is_refused(tmp_path):
    content, path = ncnn_relu(), tmp_path / "net.ncnn"
    for size in range(8, len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(CorruptModelError, match="truncated"):
            read_header(path)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (b"1 1 in0 out0", b"1 1 in9 out0", CorruptModelError, "layer 2 is not connected"),
        (b"1 1 in0 out0", b"1 7 in0 out0", CorruptModelError, "layer 2 is not connected"),
        (b"1 1 in0 out0", b"1 1 in0 out1", CorruptModelError, "not those of its graph"),
        (b"\n2 2\n", b"\n3 2\n", CorruptModelError, "number of layers"),
        (b'"batch_axis":0', b'"batch_axis":5', CorruptModelError, "batch axis of 'x'"),
        (b"float32", b"float99", CorruptModelError, "type or shape of 'x'"),
        (b"\r\n\x01", b"\r\n\x02", VersionMismatchError, "newer Edgehaul"),
        (b"by_rows", b"by_cols", VersionMismatchError, "newer Edgehaul"),
    ],
)
def test_a_file_that_would_mislead_the_runtime_is_refused(tmp_path, old, new, error, message):
    (path := tmp_path / "net.ncnn").write_bytes(ncnn_relu().replace(old, new))
    with pytest.raises(error, match=message):
        read_header(path)
