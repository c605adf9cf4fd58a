"""Prints the digest of every file of some releases. Usage: python -m support.release_digests DATA_FOLDER CORES"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import edgehaul
from edgehaul import CompileOptions
from edgehaul.common.progress import silent
from edgehaul.compiler.targets import TARGETS
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.device_context import ResolvedTarget
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core.files import sha256_of
from edgehaul_core.serialization import to_data

MNIST = "onnx/mnist_cntk.onnx"
DIGIT = {"Input3": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
SMALL_LAYERS = {"min_snr_db": 10, "min_weight_size": 1, "min_weight_channels": 1}
CASES = {
    "plain": (MNIST, {}),
    "subgraphs": ("onnx/silero_vad.onnx", {}),
    "external data": ("onnx/mnist_external/mnist.onnx", {}),
    "opset": (MNIST, {"opset": 21}),
    "static": (MNIST, {"quantize": "static", "calibration": [DIGIT], "min_snr_db": 10}),
    "dynamic": (MNIST, {"quantize": "dynamic", "min_snr_db": 10}),
    "weights": (MNIST, {"quantize": "weights", **SMALL_LAYERS}),
    "fp16": (MNIST, {"quantize": "fp16"}),
    "paddle": ("paddle/ocr_cls/inference.pdmodel", {}),
}


def pretend_cores(count):
    """Give sessions the default that they have on such a host."""

    class Options(onnxruntime.SessionOptions):
        def __init__(self):
            super().__init__()
            self.intra_op_num_threads = count

    onnxruntime.SessionOptions = Options


def release(model, options):
    with ReleaseBuilder(model, PushOptions(compile=CompileOptions(**options)), Home.from_environment()) as builder:
        bundle = builder.build_for(ResolvedTarget.without_device(TARGETS["cpu"]), silent)
        files = {file.path: sha256_of(path) for file, path in bundle.files.items()}
    return {**files, "manifest": json.dumps(to_data(bundle.manifest))}


if __name__ == "__main__":
    data = Path(sys.argv[1])
    pretend_cores(int(sys.argv[2]))
    found = {name: release(data / model, options) for name, (model, options) in CASES.items()}
    flat = edgehaul.compile(data / "onnx/silero_vad.onnx", "flat.ort").output
    print(json.dumps({**found, "ort": {"model": sha256_of(Path(flat))}}))
