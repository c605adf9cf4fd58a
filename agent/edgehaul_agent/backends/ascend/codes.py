"""AscendCL's status codes, as errors that say what happened and what to do."""

from __future__ import annotations

from typing import Optional

from edgehaul_agent.permissions import join_group_hint
from edgehaul_core.errors import BackendError, EdgehaulError, OutOfMemoryError

ALREADY_INITIALISED = 100002
INVALID_FILE = 100003
INVALID_ARGUMENT = frozenset([100000, 145000, 145012, 145013])

PERMISSION_HINT = f"The group of /dev/davinci* is usually HwHiAiUser. {join_group_hint('HwHiAiUser')}"
DRIVER_HINT = (
    "Install the Ascend driver and firmware that match this CANN, and check that `npu-smi info` lists the chip."
)
_MEMORY_HINT = "Unload another model, or build this one with smaller shapes."
_REBUILD_HINT = "Build the model for this chip, with an atc that is no newer than the device's CANN."
_FAULT_HINT = "Check `npu-smi info` and CANN's log in ~/ascend/log on the device."

_BY_HINT = {
    _MEMORY_HINT: {
        200000: "the host is out of memory",
        207001: "device memory could not be allocated",
        207018: "the device is out of memory",
        245000: "the graph engine is out of memory",
    },
    _REBUILD_HINT: {
        INVALID_FILE: "invalid file",
        100012: "the model cannot be deserialised",
        100013: "the model cannot be parsed",
        100014: "the model cannot be read",
        100015: "invalid model size",
        145002: "invalid model path",
        145006: "the model is truncated or is not an .om",
        507008: "wrong chip version",
        507009: "the device does not support one of the model's task types",
        545001: "the model failed to load",
        545002: "the model's graph failed to load",
        545003: "the model's weights failed to load",
        545004: "the model's tasks failed to load",
        545005: "the model's kernels failed to load",
    },
    PERMISSION_HINT: {207006: "no permission"},
    DRIVER_HINT: {
        107001: "invalid device index",
        200002: "invalid device",
        207004: "no device",
        500004: "the driver failed",
        507033: "the device could not be set up",
        507899: "internal error of the driver",
    },
    "Install CANN's operator package for this chip, or correct ASCEND_OPP_PATH.": {
        148049: "invalid path of the operator package"
    },
    "Stop any other profiler on the device, such as msprof, and unset PROFILING_MODE for the agent.": {
        100042: "the profiler is already running",
        148047: "another of the profiler's interfaces is in use",
    },
    _FAULT_HINT: {
        100000: "invalid parameter",
        100001: "the runtime is not initialised",
        ALREADY_INITIALISED: "initialised twice",
        100010: "invalid configuration of the profiler",
        100011: "invalid model id",
        100017: "the inputs do not match the model",
        100018: "the outputs do not match the model",
        100019: "the model is not dynamic",
        100037: "finalised twice",
        100043: "the profiler is not running",
        107000: "invalid parameter",
        107002: "this thread has no context",
        107003: "the stream is in another context",
        107004: "the model is in another context",
        145000: "invalid parameter",
        145001: "the executor is not initialised",
        145003: "invalid model id",
        145011: "invalid address of a dynamic input",
        145012: "invalid length of a dynamic input",
        145013: "invalid batch size",
        145014: "AIPP's batch is empty",
        145015: "the input has no AIPP",
        145016: "invalid AIPP mode",
        148051: "related resources were not released",
        200001: "this call is not supported",
        200006: "this feature is not supported",
        200007: "the profiler cannot record this",
        207000: "this feature is not supported",
        500000: "internal error",
        500001: "internal failure",
        500002: "the graph engine failed",
        500003: "the runtime failed",
        500005: "the profiler failed",
        507010: "the device's heartbeat was lost",
        507011: "the model failed to execute",
        507014: "an AI Core timed out",
        507015: "an AI Core raised an exception",
        507017: "an AI CPU timed out",
        507018: "an AI CPU raised an exception",
        507046: "a stream timed out",
    },
}
_KNOWN = {code: (meaning, hint) for hint, meanings in _BY_HINT.items() for code, meaning in meanings.items()}
_BY_FIRST_DIGIT = {"1": "a refused call", "2": "a lack of resources or support", "3": "a limit", "5": "a device fault"}


def translate(function: str, code: Optional[int], recent: str) -> EdgehaulError:
    """`code` is None for a function that returns a value, and gave none. `recent` is the runtime's own message."""
    hint, message = _FAULT_HINT, f"{function} gave no result"
    if code is not None:
        meaning, hint = _KNOWN.get(code, (_BY_FIRST_DIGIT.get(str(code)[0], "an unknown error"), hint))
        message = f"{function} failed with {code} ({meaning})"
    kind = OutOfMemoryError if hint == _MEMORY_HINT else BackendError
    return kind(f"{message}: {recent}" if recent else message, hint=hint)
