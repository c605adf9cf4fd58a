"""OpenVINO, imported without its telemetry, and its failures as Edgehaul's errors."""

from __future__ import annotations

import re
import sys

from edgehaul_core.errors import BackendError, EdgehaulError, OutOfMemoryError, UnsupportedModelError

# Importing the package also imports its model converter, which reports to Intel. It does without one that fails.
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

__all__ = ["RUNTIME", "cause_of", "is_out_of_memory", "load_error", "ov"]

RUNTIME = f"OpenVINO {ov.get_version().partition('-')[0]}"
_SOURCE_POSITION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:|FrontEnd API failed with \w+:")
_NO_RULE = re.compile(r"(?:No conversion rule found for|does not support the following ONNX) operations: (.+)")
_NO_MEMORY = re.compile(r"bad_alloc|Failed to allocate|out of (host )?memory", re.IGNORECASE)
_MAX_CAUSE = 600


def cause_of(error: Exception) -> str:
    return " ".join(_SOURCE_POSITION.sub("", str(error)).split())[:_MAX_CAUSE]


def is_out_of_memory(error: Exception) -> bool:
    return bool(_NO_MEMORY.search(str(error)))


def load_error(error: Exception, *, reading: bool) -> EdgehaulError:
    message = f"{RUNTIME} cannot load the model: {cause_of(error)}"
    if is_out_of_memory(error):
        return OutOfMemoryError(message)
    if missing := _NO_RULE.search(str(error)):
        return UnsupportedModelError(f"{RUNTIME} lacks the operators {missing[1]}", hint="Use another back end.")
    return UnsupportedModelError(message, hint="Use another back end.") if reading else BackendError(message)
