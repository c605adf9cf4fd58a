"""What the tests of emulated ARM boards share."""

import numpy as np

from support import tools


def give_packages(machine, packages):
    """Make the machine a 32-bit Debian board with those packages."""
    python = tools.arm_python("armhf", packages)
    libraries = ":".join(map(str, python.parents[1].glob("lib/*/[bl][la]*[sk]")))  # BLAS and LAPACK.
    modules = next(python.parents[1].glob("lib/*/ossl-modules"))
    machine.script("python3", f'LD_LIBRARY_PATH={libraries} OPENSSL_MODULES={modules} exec {python} "$@"')


def serves_small_models_on_ncnn(device, data):
    """Plain pushes of the real VDSR and UltraFace, each checked on one small sample, since emulation is slow."""
    random = np.random.default_rng(0)
    for model, name, shape in (
        ("vdsr/vdsr.onnx", "x", (1, 1, 9, 14)),
        ("onnx/ultraface_rfb320.onnx", "input", (1, 3, 240, 320)),
    ):
        pushed = device.push(data / model, inputs={name: random.random(shape, np.float32)}, threads=1)
        assert (pushed.backend, pushed.check) == ("ncnn", "passed")
