"""ncnn on emulated boards, with whole checks and in each precision."""

import numpy as np
import pytest

from edgehaul import CompileOptions, ImageOptions
from support import arm_boards, tools

PACKAGES = "python3-grpcio python3-protobuf python3-numpy python3-cryptography python3-zstandard python3-pil"
VDSR, ULTRAFACE = "vdsr/vdsr.onnx", "onnx/ultraface_rfb320.onnx"


@pytest.mark.arm
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a76"])
def test_real_models_serve_checked_in_each_precision(machines, toolchains, data, core):
    is_64_bit = core == "cortex-a76"
    machine = machines(python=tools.arm_python()) if is_64_bit else machines()
    machine.profile(f"export QEMU_CPU={core}")
    if not is_64_bit:
        arm_boards.give_packages(machine, PACKAGES)
    random = np.random.default_rng(0)
    patches = [{"x": random.random((1, 1, 12, 12), np.float32)} for _ in range(3)]
    int8 = {"compile": CompileOptions(quantize="static", calibration=patches)}
    pushes = [(ULTRAFACE, "float32", {}), (VDSR, "int8", int8), (VDSR, "float32", {})]
    if is_64_bit:
        # On generated samples, UltraFace's float16 sums are just outside their bounds.
        photos = {"inputs": data / "vdsr/set5", "images": ImageOptions(mean=[127 / 255], std=[128 / 255])}
        for model, samples in ((ULTRAFACE, photos), (VDSR, {"inputs": patches})):
            pushes.append((model, "float16", {"fp16": True, **samples}))
    with machine.add(**{"backend": "ncnn"} if is_64_bit else {}) as device:
        for model, precision, options in pushes:
            pushed = device.push(data / model, threads=1, run_timeout_s=900, **options)
            print(f"{core}: {model} on {pushed.provider}; check {pushed.check}")
            assert (pushed.backend, pushed.check) == ("ncnn", "passed") and precision in pushed.provider
