"""The libraries that an agent uses."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    """The agent works with versions from `oldest`, and before `below`.

    `lacking` says what an optional one's absence costs. One with `backends` is brought only for those.
    A `pure` one is Python alone, with no dependencies, and so fits every platform.
    """

    distribution: str
    module: str
    oldest: str
    debian: str | None = None
    lacking: str | None = None
    below: str | None = None
    backends: tuple[str, ...] = ()
    pure: bool = False

    @property
    def requirement(self) -> str:
        return f"{self.distribution}>={self.oldest}" + (f",<{self.below}" if self.below else "")

    @property
    def question(self) -> str:
        """For the probe, which reads a named distribution's version without importing it."""
        return f"{self.module}={self.distribution}" if self.pure or self.backends else self.module


NUMPY = Library("numpy", "numpy", "1.21", "python3-numpy")
ONNXRUNTIME = Library("onnxruntime", "onnxruntime", "1.11", lacking="it cannot run ONNX models")
LITERT = Library("ai-edge-litert", "ai_edge_litert.interpreter", "1.2", backends=("litert",))
TINYGRAD = Library("tinygrad", "tinygrad", "0.14", below="0.15", backends=("opencl", "cuda"), pure=True)

LIBRARIES = (
    Library("grpcio", "grpc", "1.51", "python3-grpcio"),
    Library("protobuf", "google.protobuf", "4.21", "python3-protobuf"),
    NUMPY,
    Library("cryptography", "cryptography", "3.4", "python3-cryptography", "it can be reached through SSH alone"),
    Library("oras", "oras", "0.2.33", lacking="it cannot follow a registry"),
    Library("requests", "requests", "2.32.3", lacking="it cannot reach a registry"),
    Library("prometheus-client", "prometheus_client", "0.20", lacking="it cannot serve /metrics", pure=True),
    Library("cramjam", "cramjam", "2.7", lacking="it sends metrics uncompressed"),
    Library("zstandard", "zstandard", "0.19", "python3-zstandard", "it takes models uncompressed"),
    Library("pyfastcdc", "pyfastcdc", "0.3", lacking="it does not look for chunks that it has already"),
    ONNXRUNTIME,
    Library("nvidia-ml-py", "pynvml", "12", lacking="it reports nothing of NVIDIA GPUs", pure=True),
    LITERT,
    TINYGRAD,
)

NUMPY_FOR_LITERT = "1.23.2"
PYTHON_FOR_TINYGRAD = (3, 11)
PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
}
"""What the device's own ONNX Runtime must offer for a back end."""
