"""Stand-ins for a GPU's driver and for ONNX Runtime's GPU providers. They compute on the CPU, and prove no hardware.

The driver is a real library, called through ctypes. The providers refuse the options and values that the real ones
refuse, write the real ones' log lines, and keep an engine in their cache folder. MIGraphX behaves as the version of
ONNX Runtime that `Session.version` names.
"""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import onnxruntime as ort

from edgehaul_agent.backends.ort_gpu import drivers
from edgehaul_core.runtimes.ort_kernels import VERSION

CPU = "CPUExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
_WORD = "[Tt]rue|[Ff]alse"
_WORD_OR_DIGIT = f"{_WORD}|0|1"
OPTIONS = {
    "CUDAExecutionProvider": {
        "device_id": "[01]",
        "use_tf32": _WORD_OR_DIGIT,
        "cudnn_conv_algo_search": "EXHAUSTIVE|HEURISTIC|DEFAULT",
    },
    "TensorrtExecutionProvider": {
        "device_id": "[01]",
        "trt_fp16_enable": _WORD,
        "trt_engine_cache_enable": _WORD,
        "trt_engine_cache_path": ".+",
        "trt_builder_optimization_level": "[0-5]",
    },
    MIGRAPHX: {
        "device_id": "[01]",
        "migraphx_fp16_enable": _WORD,
        "migraphx_exhaustive_tune": _WORD,
        "migraphx_model_cache_dir": ".+",
    },
}
_KNOWN_FROM = {"migraphx_exhaustive_tune": (1, 20), "migraphx_model_cache_dir": (1, 23)}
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
    """Set `missing`, `placed`, `version` or `engine_version` on the class to change what it plays."""

    missing, placed, version, engine_version = None, None, VERSION, "1"
    built = 0

    def __init__(self, model, options, providers, enable_fallback):
        self.chain = [entry for entry in providers if not isinstance(entry, str) and entry[0] != CPU]
        self.poisoned = False
        if self.chain:
            options.log_severity_level = 4
        super().__init__(model, options, providers=[CPU])  # Like old runtimes, it ignores `enable_fallback`.
        for name, given in self.chain:
            if name == MIGRAPHX and self.version < (1, 17):
                given = {}  # Its Python binding reads no options yet.
            self._parse(name, given)
            if name == MIGRAPHX:
                self.in_effect = self._migraphx_settings(given)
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

    def _parse(self, name, given):
        for key, value in given.items():
            if key not in OPTIONS[name] or self.version < _KNOWN_FROM.get(key, ()):
                raise RuntimeError(f"{name} has no option {key}")
            allowed = OPTIONS[name][key]
            if allowed == _WORD and name == MIGRAPHX and self.version >= (1, 23):
                allowed = _WORD_OR_DIGIT
            if not re.fullmatch(allowed, value):
                raise RuntimeError(f"{name} takes {allowed} for {key}, and not {value}")

    def _migraphx_settings(self, given):
        """Before 1.23 the provider drops the switches that it has parsed. The environment overrides them always."""

        def is_on(key):
            if variable := os.environ.get(f"ORT_{key.upper()}"):
                return int(variable) != 0
            return self.version >= (1, 23) and given.get(key) in ("True", "true", "1")

        return {
            "gpu": int(given.get("device_id", 0)),
            "fp16": is_on("migraphx_fp16_enable"),
            "exhaustive": self.version >= (1, 20) and is_on("migraphx_exhaustive_tune"),
        }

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
