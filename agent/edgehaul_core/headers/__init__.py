"""What a model file is, read with no runtime and without loading its weights."""

from edgehaul_core.headers.formats import read_header
from edgehaul_core.headers.model import ModelHeader
from edgehaul_core.headers.om.container import Partition
from edgehaul_core.headers.om.descriptors import Aipp, Gears
from edgehaul_core.headers.om.header import OmHeader
from edgehaul_core.headers.onnx.external_data import external_paths
from edgehaul_core.headers.onnx.header import OnnxHeader
from edgehaul_core.headers.ort_model import OrtHeader
from edgehaul_core.headers.tflite_model import Quantization, TfliteHeader

__all__ = [
    "Aipp",
    "Gears",
    "ModelHeader",
    "OmHeader",
    "OnnxHeader",
    "OrtHeader",
    "Partition",
    "Quantization",
    "TfliteHeader",
    "external_paths",
    "read_header",
]
