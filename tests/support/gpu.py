"""Stand-ins for a GPU's driver and for ONNX Runtime's GPU providers. They compute on the CPU, and prove no hardware.

The driver is a real library, called through ctypes. The providers refuse options that the real ones do not know,
write the real ones' log lines, and keep an engine in their cache folder.
"""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import onnxruntime as ort

from edgehaul_agent.backends.ort_gpu import drivers

CPU = "CPUExecutionProvider"
OPTIONS = {
    "CUDAExecutionProvider": {"device_id", "use_tf32", "cudnn_conv_algo_search"},
    "TensorrtExecutionProvider": {
        "device_id",
        "trt_fp16_enable",
        "trt_engine_cache_enable",
        "trt_engine_cache_path",
        "trt_builder_optimization_level",
    },
    "MIGraphXExecutionProvider": {
        "device_id",
        "migraphx_fp16_enable",
        "migraphx_exhaustive_tune",
        "migraphx_model_cache_dir",
    },
}
_DRIVER = """
#include <stdlib.h>
#include <string.h>
static int number(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
#define DRIVER(P, COUNT) \\
  int P##Init(unsigned flags) { return number("STAND_IN_GPU_STATUS", 0); } \\
  int P##COUNT(int *count) { *count = 2; return 0; } \\
  int P##DeviceGet(int *device, int index) { *device = index; return 0; } \\
  int P##DeviceGetName(char *name, int size, int i) { strcpy(name, i ? "Stand-in 1" : "Stand-in 0"); return 0; } \\
  int P##DriverGetVersion(int *version) { *version = number("STAND_IN_GPU_DRIVER", 12060); return 0; }
DRIVER(cu, DeviceGetCount)
DRIVER(hip, GetDeviceCount)
"""
_RealSession = ort.InferenceSession


def build_driver(compiler, folder):
    library = folder / "libstandin.so"
    subprocess.run([compiler, "-shared", "-fPIC", "-xc", "-", "-o", library], input=_DRIVER.encode(), check=True)
    return library


class Session(_RealSession):
    """Set `missing`, `placed` or `engine_version` on the class to change what it plays."""

    missing, placed, engine_version = None, None, "1"
    built = 0

    def __init__(self, model, options, providers, enable_fallback):
        self.chain = [entry for entry in providers if not isinstance(entry, str) and entry[0] != CPU]
        self.poisoned = False
        if self.chain:
            options.log_severity_level = 4
        super().__init__(model, options, providers=[CPU])  # Like old runtimes, it ignores `enable_fallback`.
        for name, given in self.chain:
            assert set(given) <= OPTIONS[name] and all(isinstance(value, str) for value in given.values())
            if folder := given.get("trt_engine_cache_path") or given.get("migraphx_model_cache_dir"):
                self._use_engine(Path(folder, "graph.engine"))
        if self.chain and self.missing:
            os.write(2, f"[E] Failed to load library libprovider.so with error: {self.missing}\n".encode())
            self.chain = []
        for name, count in (self.placed or {self.chain[0][0]: 1}).items() if self.chain else ():
            os.write(2, f"[V]  Node(s) placed on [{name}]. Number of nodes: {count}\n".encode())

    def get_providers(self):
        return [*(name for name, _ in self.chain), CPU]

    def run(self, names, inputs, options):
        self.poisoned |= bool(self.chain) and any((array == -999).any() for array in inputs.values())
        if self.poisoned:
            raise RuntimeError("CUDA failure 710: device-side assert triggered ; GPU=0")
        return super().run(names, inputs, options)

    def _use_engine(self, engine):
        if not engine.exists():
            Session.built += 1
            engine.write_text(self.engine_version)
        if engine.read_text() != self.engine_version:
            raise RuntimeError("TensorRT EP could not deserialize engine from cache")


def install(library, set_attribute=setattr):
    """In this process. A test passes `monkeypatch.setattr`."""
    opened = drivers.Driver._open
    set_attribute(drivers.Driver, "_open", lambda self: opened(replace(self, libraries=(str(library),))))
    set_attribute(ort, "get_available_providers", lambda: [*OPTIONS, CPU])
    set_attribute(ort, "InferenceSession", Session)


def in_workers(board, library):
    tests = str(Path(__file__).parents[1])
    board.inject(
        "worker", f"import sys; sys.path.append({tests!r}); import support.gpu as g; g.install({str(library)!r})"
    )
