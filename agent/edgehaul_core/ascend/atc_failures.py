"""What a failed `atc` printed, as an error that a user can act on."""

from __future__ import annotations

import re
import signal

from edgehaul_core.errors import CompileError, EdgehaulError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.text import printable

_CODED = re.compile(r"^\W*(E[0-9A-Z]\d{4})\b:?[ \t]*(?:\[PID: ?\d+\][ \t]*)?(?:\d{4}-[\d:.-]+[ \t]*)?(.*)$", re.M)
_NODE = re.compile(r"\b(?:op|node|for) ?\[([^\[\],]+)", re.I)
_TYPE = re.compile(r"\b(?:op ?)?type ?\[(?:[^\[\]]*::)?([^\[\]:]+)\]", re.I)
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_MAX_QUOTED = 400

_Meaning = tuple[type[EdgehaulError], str, str]
_OTHER_OPERATORS = "Export the model without that operator, or try another --opset or a newer CANN."
_MEANINGS: dict[str, _Meaning] = {
    "E10001": (CompileError, "it refused an argument", "Check --soc, the gears and the AIPP file against this CANN."),
    "E19010": (UnsupportedModelError, "it has no parser for an operator", _OTHER_OPERATORS),
    "E20001": (
        CompileError,
        "an operator did not compile",
        "Try another --precision-mode; with gears, build each shape alone to find the one at fault.",
    ),
    "E19999": (CompileError, "it met an internal error", "Its own log is under ~/ascend/log, where it ran."),
}
_UNKNOWN: _Meaning = (CompileError, "", "Look the code up in Huawei's CANN error code reference.")


def failure_of(output: str, status: int) -> EdgehaulError:
    """`status` is as `subprocess` gives it."""
    coded = _CODED.findall(output)
    # A code that ends in 9999 only says "inner error", and often comes with the one that gives the cause.
    for code, text in sorted(coded, key=lambda line: (line[0].endswith("9999"), "Inner Error" in line[1]))[:1]:
        kind, meaning, hint = _MEANINGS.get(code, _UNKNOWN)
        said = ", as ".join(filter(None, (f"atc failed with {code}{_place(code, text)}", meaning)))
        return kind(f"{said}: {printable(text.strip()[:_MAX_QUOTED])}", hint=hint)
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return OutOfMemoryError(
            "atc was killed, most likely for lack of memory",
            hint="Build on a larger machine: atc needs no NPU, and a host that has it is used first.",
        )
    last_lines = printable(" ".join(" ".join(output.strip().splitlines()[-4:]).split())[-_MAX_QUOTED:])
    hint = "Run atc by hand there, to see whether CANN's toolkit is whole."
    if module := _MISSING_MODULE.search(output):
        hint = f"Install {module[1]} for the python3 that atc finds."
    return CompileError(f"atc ended with status {status} and no model: {last_lines or 'it printed nothing'}", hint=hint)


def _place(code: str, text: str) -> str:
    if code.startswith("E100"):  # These bracket an argument's name in the same way.
        return ""
    node, kind = (printable(found[1][:100]) if found else "" for found in (_NODE.search(text), _TYPE.search(text)))
    if node and kind:
        return f" at {node} ({kind})"
    return f" at {node or kind}" if node or kind else ""
