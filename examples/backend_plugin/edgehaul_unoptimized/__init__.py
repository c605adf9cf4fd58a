"""The specification. The host and the agent import this module, so it must not import the runtime."""

from edgehaul_core.backend_specs import BackendSpec

# Every agent has ONNX Runtime. Another runtime's wheel would be named here, as `libraries=(Library(...),)`.
SPEC = BackendSpec("unoptimized", "edgehaul_unoptimized.backend", formats=("onnx",))
