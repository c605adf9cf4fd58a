"""The program that calls NVML, so that a crash or a hang in the driver's library ends only this process.

For each line on its input it prints one JSON line for each query, then an empty line.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from typing import Any, Optional

IDLE_S = 60
NO_BINDING = -1
_NOT_FOUND = 13


def main() -> None:
    # SIGALRM ends the process when nobody asks, and also inside a call that hangs after the agent has gone.
    signal.alarm(IDLE_S)
    try:
        import pynvml
    except ImportError:
        print(json.dumps({"query": "init", "gpu": None, "error": NO_BINDING, "text": "nvidia-ml-py is not installed"}))
        print(flush=True)
        return
    started = False
    for _ in sys.stdin:
        signal.alarm(IDLE_S)
        started = started or _ask(pynvml, "init", None, lambda: pynvml.nvmlInit() or True)
        if started:
            _survey(pynvml)
        print(flush=True)


def _survey(nvml: Any) -> None:
    _ask(nvml, "driver", None, nvml.nvmlSystemGetDriverVersion)
    _ask(nvml, "cuda", None, nvml.nvmlSystemGetCudaDriverVersion)
    for gpu in range(_ask(nvml, "count", None, nvml.nvmlDeviceGetCount) or 0):
        _survey_gpu(nvml, gpu)


def _survey_gpu(nvml: Any, gpu: int) -> None:
    def call(*names: str, arguments: tuple[int, ...] = ()) -> Any:
        """The first of these functions that both the binding and the driver have."""
        for name in names:
            try:
                if function := getattr(nvml, f"nvmlDeviceGet{name}", None):
                    return function(nvml.nvmlDeviceGetHandleByIndex(gpu), *arguments)
            except nvml.NVMLError as error:
                if error.value != _NOT_FOUND:
                    raise
        raise nvml.NVMLError(_NOT_FOUND)

    def memory() -> list[int]:
        found = call("MemoryInfo")
        return [found.used, found.total]

    queries: dict[str, Callable[[], Any]] = {
        "name": lambda: call("Name"),
        "capability": lambda: call("CudaComputeCapability"),
        "memory": memory,
        "load": lambda: call("UtilizationRates").gpu,
        "temperature": lambda: call("TemperatureV", "Temperature", arguments=(0,)),
        "slowdown": lambda: call("TemperatureThreshold", arguments=(1,)),
        "power": lambda: call("PowerUsage"),
        "power_limit": lambda: call("EnforcedPowerLimit"),
        "clock": lambda: call("ClockInfo", arguments=(1,)),
        "max_clock": lambda: call("MaxClockInfo", arguments=(1,)),
        "memory_clock": lambda: call("ClockInfo", arguments=(2,)),
        "reasons": lambda: call("CurrentClocksEventReasons", "CurrentClocksThrottleReasons"),
    }
    for name, query in queries.items():
        _ask(nvml, name, gpu, query)


def _ask(nvml: Any, name: str, gpu: Optional[int], query: Callable[[], Any]) -> Any:
    answer: dict[str, Any] = {"query": name, "gpu": gpu}
    try:
        value = query()
        answer["value"] = value.decode(errors="replace") if isinstance(value, bytes) else value
    except nvml.NVMLError as error:
        answer.update(error=error.value, text=str(error))
    print(json.dumps(answer), flush=True)
    return answer.get("value")


if __name__ == "__main__":
    main()
