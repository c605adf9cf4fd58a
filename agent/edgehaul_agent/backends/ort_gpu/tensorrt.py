"""The `tensorrt` back end. Nodes that TensorRT lacks go to CUDA."""

from edgehaul_agent.backends.ort_gpu.nvidia import TENSORRT

probe, self_test, set_device = TENSORRT.probe, TENSORRT.self_test, TENSORRT.set_device
