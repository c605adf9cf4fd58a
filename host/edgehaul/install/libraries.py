"""The libraries that an agent uses."""

from __future__ import annotations

from edgehaul_core.backend_specs import BACKENDS, BUILT_IN, Library

NUMPY = Library("numpy", "numpy", "1.21", "python3-numpy")
ONNXRUNTIME = Library("onnxruntime", "onnxruntime", "1.11", lacking="it cannot run ONNX models")

LIBRARIES = (
    Library("grpcio", "grpc", "1.51", "python3-grpcio"),
    Library("protobuf", "google.protobuf", "4.21", "python3-protobuf"),
    NUMPY,
    Library("cryptography", "cryptography", "3.4", "python3-cryptography", "it can be reached through SSH alone"),
    Library("requests", "requests", "2.32.3", lacking="it cannot follow a registry or use remote write"),
    Library("prometheus-client", "prometheus_client", "0.20", lacking="it cannot serve /metrics", pure=True),
    Library("cramjam", "cramjam", "2.7", lacking="it sends metrics uncompressed"),
    Library("zstandard", "zstandard", "0.19", "python3-zstandard", "it takes models uncompressed"),
    Library("pyfastcdc", "pyfastcdc", "0.3", lacking="it does not look for chunks that it has already"),
    Library("pillow", "PIL", "9.1", "python3-pil", "it cannot serve predictions for pictures"),
    ONNXRUNTIME,
    Library("nvidia-ml-py", "pynvml", "12", lacking="it reports nothing of NVIDIA GPUs", pure=True),
)
"""Every agent gets these. A back end's own libraries are in its specification."""

PROVIDERS = {spec.name: spec.vendor_build.provider for spec in BUILT_IN.values() if spec.vendor_build}
"""What the device's own ONNX Runtime must offer for a back end."""


def probe_questions() -> list[str]:
    """For `probe.py`, which imports a plain module, and only reads the version of a `module=distribution`."""
    runtimes = dict.fromkeys(library for spec in BACKENDS.values() for library in spec.libraries)
    return [
        f"{library.module}={library.distribution}" if library.pure or library in runtimes else library.module
        for library in (*LIBRARIES, *runtimes)
    ]
