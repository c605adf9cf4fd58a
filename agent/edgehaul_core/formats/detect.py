"""Telling what a file is from its content."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from edgehaul_core.errors import CorruptModelError, EdgehaulError, UnsupportedModelError
from edgehaul_core.formats.binary.source import BoundedReader, open_source
from edgehaul_core.formats.model import ModelHeader
from edgehaul_core.formats.ncnn_model import MAGIC as _NCNN
from edgehaul_core.formats.ncnn_model import read_ncnn
from edgehaul_core.formats.om.header import read_om
from edgehaul_core.formats.onnx.header import holds_onnx, read_onnx
from edgehaul_core.formats.ort_model import read_ort
from edgehaul_core.formats.rknn_model import read_rknn
from edgehaul_core.formats.tflite_model import read_tflite

_SAMPLE_BYTES = 64 * 1024

Reader = Callable[[BoundedReader], ModelHeader]


class _Format(NamedTuple):
    """`start` matches at byte 0. `contains` is sought at both ends, where a zip archive names its members."""

    start: bytes
    read: Reader
    contains: bytes = b""


def _refusal(error: type[EdgehaulError], what: str, hint: str) -> Reader:
    def refuse(source: BoundedReader) -> NoReturn:
        raise error(f"{source.name} is {what}", hint=hint)

    return refuse


def _foreign(what: str, hint: str = "Export the model to ONNX.") -> Reader:
    return _refusal(UnsupportedModelError, f"{what}, which Edgehaul cannot deploy", hint)


def _no_model(what: str, hint: str = "Name an .onnx or .om file.") -> Reader:
    return _refusal(CorruptModelError, f"{what}, not a model", hint)


# The zeros of the root offset tell a FlatBuffer from an ONNX file, which has its producer's name at byte 4.
_FLATBUFFER = rb"..\0\0"
_ORT = _FLATBUFFER + rb"ORTM"
_ZIP = rb"PK\x03\x04"
_PICKLE = rb"\x80[\x02-\x05][\x8a\x95}\](c]"
# An IR version, then the end of the file or the tag of another of ModelProto's fields.
_ONNX = rb"\x08[\x01-\x7f](?:[\x12\x1a\x22\x28\x32\x3a\x42\x72]|\Z)"
_MARKUP = rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html|head|body|!--|script|meta)"

_TO_ONNX = "Load it in PyTorch and save it with torch.export.save or torch.onnx.export."
_CONVERT = "Write it as ONNX with `deploy compile`, and name that file here."
_SOURCE_ONNX = "Use the ONNX model that it was made from."
_DOWNLOAD = "The download failed or needs a login; fetch the raw file again."
_UNPACK = "Unpack it, and name the model inside."

# The first match wins.
_FORMATS = (
    _Format(rb"IMOD", read_om),
    _Format(rb"PICO", _foreign("a HiSilicon SVP camera-chip model (PICO)", _SOURCE_ONNX)),
    _Format(_FLATBUFFER + rb"TFL3", read_tflite),
    _Format(_ORT, read_ort),
    _Format(_FLATBUFFER + rb"ET\d\d", _foreign("an ExecuTorch program")),
    _Format(rb"GGUF", _foreign("a GGUF model")),
    _Format(rb"RKNN", read_rknn),
    _Format(_NCNN, read_ncnn),
    _Format(rb"7767517\s", _foreign("an ncnn model", _SOURCE_ONNX)),
    _Format(rb"\x89HDF\r\n", _foreign("an HDF5 file, as Keras writes")),
    _Format(rb'.{4}\0{4}\{\s*"', _foreign("a safetensors file of weights without a graph")),
    _Format(_ZIP, _refusal(UnsupportedModelError, "a torch.export archive, not ONNX", _CONVERT), rb"/archive_format"),
    _Format(_ZIP, _foreign("a PyTorch checkpoint", _TO_ONNX), rb"data\.pkl"),
    _Format(_ZIP, _foreign("an Ascend OM2 package", "Compile it with atc --mode=0."), rb"model_meta\.json"),
    _Format(_ZIP, _foreign("a Keras model"), rb"model\.weights\.h5"),
    _Format(_ZIP, _no_model("a NumPy .npz archive"), rb"\A.{30}[^\0]{1,200}\.npy"),
    _Format(_ZIP, _no_model("a zip archive", _UNPACK)),
    _Format(_PICKLE, _foreign("a PyTorch checkpoint", _TO_ONNX), rb"torch|\A.{2,11}\x8a\x0a\x6c\xfc\x9c\x46"),
    _Format(_PICKLE, _foreign("a Python pickle")),
    _Format(rb"\x1f\x8b\x08|\xfd7zXZ|\x28\xb5\x2f\xfd", _no_model("a compressed archive", _UNPACK)),
    _Format(rb"\x93NUMPY", _no_model("a NumPy array")),
    _Format(rb"\x89PNG|\xff\xd8\xff", _no_model("an image")),
    _Format(rb"version https://git-lfs", _no_model("a Git LFS pointer", "Run `git lfs pull` to fetch it.")),
    _Format(_MARKUP, _no_model("a saved web page", _DOWNLOAD)),
    _Format(rb"<\?xml", _foreign("an OpenVINO model", _SOURCE_ONNX), rb"<net\s"),
    _Format(rb"<\?xml", _no_model("a saved web page or another XML document", _DOWNLOAD)),
    _Format(rb"\x0a.{1,4}\x08\x00\x10\xff{9}\x01", _foreign("a PaddlePaddle model", "Use paddle2onnx.")),
    _Format(rb"\x08\x01\x12.{1,5}\x0a", _foreign("a TensorFlow SavedModel"), rb"\x22\x05serve"),
    _Format(_ONNX, read_onnx),
    _Format(rb".{257}ustar[\0 ]", _no_model("a tar archive", _UNPACK)),
)

_TEXT = re.compile(rb"[\t\n\r\x20-\x7e]+")


def read_header(path: Path) -> ModelHeader:
    """Describe the model at `path`, whatever its suffix.

    Raises NotFoundError where there is no such file, StorageError where it cannot be read, CorruptModelError
    for what is not a whole model, and UnsupportedModelError for a model of another format.
    """
    with open_source(path) as source:
        return _reader_for(source)(source)


def is_ort(start: bytes) -> bool:
    """Whether a file that begins with these bytes, eight at least, is in ONNX Runtime's flat format."""
    return re.match(_ORT, start, re.DOTALL) is not None


def _reader_for(source: BoundedReader) -> Reader:
    if source.size_bytes == 0:
        raise source.corrupt("is empty")
    sample_bytes = min(source.size_bytes, _SAMPLE_BYTES)
    head = source.read(0, sample_bytes)
    ends = head + source.read(source.size_bytes - sample_bytes, sample_bytes)
    for known in _FORMATS:
        if re.match(known.start, head, re.DOTALL) and re.search(known.contains, ends, re.DOTALL):
            return known.read
    if b"IMOD".startswith(head) or head == b"\x08":
        raise source.corrupt(f"is truncated: it ends at byte {source.size_bytes}")
    if holds_onnx(source):
        return read_onnx
    if _TEXT.fullmatch(head):
        return _no_model(f"a text file ({head[:40].decode()!r})", "Check the path, or download it again.")
    if not any(ends):
        raise source.corrupt("begins and ends with nothing but zeros, as an unfinished copy does")
    raise CorruptModelError(
        f"{source.name} is in no known model format (it begins {head[:8].hex(' ')}): "
        "it is damaged, or an application has encrypted it",
        hint="Decrypt it with the application that wrote it, or get the plain .om or .onnx file.",
    )
