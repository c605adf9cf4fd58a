"""What a model file is, read with no runtime and without loading its weights."""

from edgehaul_core.formats.detect import read_header
from edgehaul_core.formats.model import ModelHeader
from edgehaul_core.formats.ncnn_model import NcnnHeader
from edgehaul_core.formats.om.container import Partition
from edgehaul_core.formats.om.descriptors import Aipp, Gears
from edgehaul_core.formats.om.header import OmHeader
from edgehaul_core.formats.onnx.external_data import external_paths
from edgehaul_core.formats.onnx.header import OnnxHeader
from edgehaul_core.formats.ort_model import OrtHeader
from edgehaul_core.formats.rknn_model import RknnHeader
from edgehaul_core.formats.tflite_model import Quantization, TfliteHeader

__all__ = [
    "Aipp",
    "Gears",
    "ModelHeader",
    "NcnnHeader",
    "OmHeader",
    "OnnxHeader",
    "OrtHeader",
    "Partition",
    "Quantization",
    "RknnHeader",
    "TfliteHeader",
    "external_paths",
    "read_header",
]
