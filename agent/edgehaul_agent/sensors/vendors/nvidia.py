"""NVIDIA GPUs, through NVML in a process of its own. They are numbered as NVML does, which CUDA may not."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from edgehaul_agent.sensors.base import Sensor, SensorReadings
from edgehaul_agent.sensors.vendors import nvml_reader
from edgehaul_core import telemetry as r

LIMIT_S = 20.0
"""With no persistence mode, starting NVML takes seconds for each GPU."""
_ALL = "gpu/nvidia"
_DRIVER_SIGNS = ("dev/nvidiactl", "proc/driver/nvidia/version", "usr/lib/wsl/lib/libnvidia-ml.so.1")
_NUMBERS = {
    "load": (r.LOAD_PERCENT, "", 1),
    "temperature": (r.TEMPERATURE_C, "", 1),
    "slowdown": (r.TEMPERATURE_LIMIT_C, "", 1),
    "power": (r.POWER_W, "", 0.001),
    "power_limit": (r.POWER_LIMIT_W, "", 0.001),
    "clock": (r.CLOCK_MHZ, "", 1),
    "max_clock": (r.CLOCK_LIMIT_MHZ, "", 1),
    "memory_clock": (r.CLOCK_MHZ, "/memory", 1),
}
_REASONS = (
    (0x4, r.CAPPED, "is held to its power limit"),
    (0x8, r.THROTTLED, "is slowed by its hardware, for heat or power"),
    (0x20 | 0x40, r.THROTTLED, "is throttled by heat; cool it"),
    (0x80, r.THROTTLED, "is braked by its power supply"),
)
_CAUSES = {**dict.fromkeys((nvml_reader.NO_BINDING, 3, 9, 12, 13), r.UNSUPPORTED), 4: r.DENIED}
_FAULTS = {
    15: "{} has fallen off the bus; restart the device",
    16: "{} needs a reset; restart the device",
    18: "NVIDIA's library and kernel driver differ in version; restart the device",
}


def sensors(root: Path) -> Iterator[Sensor]:
    if any(os.access(root / sign, os.F_OK) for sign in _DRIVER_SIGNS):
        yield Sensor("", _ALL, _Reader().read, LIMIT_S + 1)


def parse_answers(text: str) -> SensorReadings:
    """The lines of `nvml_reader`. A line that was cut short, or that the library printed, is skipped."""
    sheet = SensorReadings()
    values: dict[str, dict[str, Any]] = {}
    for line in text.splitlines():
        if line.startswith('{"query"') and line.endswith("}"):
            answer = json.loads(line)
            source = _ALL if answer["gpu"] is None else f"{_ALL}{answer['gpu']}"
            if "error" in answer:
                _note_error(sheet, source, answer)
            else:
                values.setdefault(source, {})[answer["query"]] = answer["value"]
    system = values.pop(_ALL, {})
    if "driver" in system:
        sheet.versions["nvidia-driver"] = system["driver"]
    if "cuda" in system:
        sheet.versions["cuda-driver"] = f"{system['cuda'] // 1000}.{system['cuda'] % 1000 // 10}"
    for source, found in values.items():
        _note_gpu(sheet, source, found)
    return sheet


def _note_error(sheet: SensorReadings, source: str, answer: dict[str, Any]) -> None:
    query, code = answer["query"], answer["error"]
    kind, suffix, _ = _NUMBERS.get(query, (r.MEMORY_USED_BYTES if query == "memory" else "", "", 1))
    sheet.unread.append(r.Unread(kind, source + suffix, _CAUSES.get(code, r.FAILED), f"{query}: {answer['text']}"))
    if code in _FAULTS:
        sheet.conditions.append(r.Condition(r.FAULT, source, _FAULTS[code].format(source)))


def _note_gpu(sheet: SensorReadings, source: str, found: dict[str, Any]) -> None:
    used, total = found.get("memory", (None, None))
    architecture = "sm_{}{}".format(*found["capability"]) if "capability" in found else None
    sheet.accelerators.append(r.Accelerator(source, found.get("name", "NVIDIA GPU"), total, architecture))
    if total is not None:
        sheet.add(r.MEMORY_USED_BYTES, source, used)
        sheet.add(r.MEMORY_TOTAL_BYTES, source, total)
    for query, (kind, suffix, scale) in _NUMBERS.items():
        if query in found:
            sheet.add(kind, source + suffix, found[query] * scale)
    for bits, kind, words in _REASONS:
        if found.get("reasons", 0) & bits:
            sheet.conditions.append(r.Condition(kind, source, f"{source} {words}"))


class _Reader:
    """Keeps the process between readings, since starting NVML is slow. It ends by itself when nobody asks."""

    def __init__(self) -> None:
        self._process: Optional[subprocess.Popen[bytes]] = None

    def read(self, sheet: SensorReadings) -> None:
        text, status = self._ask()
        if not text and status in (0, -signal.SIGALRM):
            text, status = self._ask()
        sheet.extend(parse_answers(text))
        if status is not None:
            how = f"gave no answer within {LIMIT_S:g} s" if status == -signal.SIGKILL else f"crashed (status {status})"
            sheet.unread.append(r.Unread("", _ALL, r.FAILED, f"NVML {how}"))
            sheet.conditions.append(r.Condition(r.FAULT, _ALL, f"NVIDIA's driver {how}; see what `nvidia-smi` says"))

    def _ask(self) -> tuple[str, Optional[int]]:
        """What the process said, and its exit status if it did not finish the answer."""
        process = self._process = self._process or _start()
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(b"\n")
        poller, data, deadline = select.poll(), b"", time.monotonic() + LIMIT_S
        poller.register(process.stdout, select.POLLIN)
        while poller.poll(max(deadline - time.monotonic(), 0) * 1000):
            if not (more := os.read(process.stdout.fileno(), 2**16)):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                break
            data += more
            if data.endswith(b"\n\n"):
                return data.decode(errors="replace"), None
        self._process = None
        with process:
            process.kill()
        return data.decode(errors="replace"), process.returncode


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", nvml_reader.__name__]
    process = subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    threading.Thread(target=process.wait, name="nvml-reaper", daemon=True).start()
    return process
