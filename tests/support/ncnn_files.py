"""`.ncnn` files that need no converter."""

from edgehaul_core.formats.ncnn_graph import NcnnLayer
from edgehaul_core.formats.ncnn_model import NcnnInterface, NcnnTensor, pack_ncnn


def ncnn_relu(shape=(1, 4), layer="ReLU", settings=(), **interface):
    x = NcnnTensor("x", "float32", shape, "in0", batch_axis=0, by_rows=shape[0] != 1)
    y = NcnnTensor("y", "float32", shape, "out0", batch_axis=0)
    layers = [NcnnLayer("Input", "in0", (), ("in0",)), NcnnLayer(layer, "relu", ("in0",), ("out0",), settings)]
    return pack_ncnn(NcnnInterface("net", "a test", (x,), (y,), **interface), layers, b"")


def write_ncnn(path, **options):
    path.write_bytes(ncnn_relu(**options))
    return path
