"""Where in its files a model keeps each weight."""

from __future__ import annotations

from pathlib import Path

from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.formats.model import Weight
from edgehaul_core.formats.onnx.header import onnx_weights
from edgehaul_core.formats.ort_model import ort_weights
from edgehaul_core.formats.tflite_model import tflite_weights

_READERS = {"onnx": onnx_weights, "ort": ort_weights, "tflite": tflite_weights}


def read_weights(path: Path, format: str) -> list[Weight]:
    """Those that are stored as plain arrays, in the file's order. A format that does not tell has none."""
    with open_source(path) as source:
        return list(_READERS[format](source)) if format in _READERS else []
