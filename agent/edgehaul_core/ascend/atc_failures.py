"""What a failed `atc` printed, as an error that a user can act on."""

from __future__ import annotations

import re
import signal

from edgehaul_core.errors import CompileError, EdgehaulError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.text import printable

_STAMP = r"(?:\[PID: ?\d+\][ \t]*)?(?:\d{4}-[\d:.-]+[ \t]*)?"
_CODE = r"(E[0-9A-Z]\d{4})"
# Current CANN prints `[PID: 7] time Title(EZ3003): text`, and for an internal error puts the code before that too.
# Older releases print `EZ3003: [PID: 7] time text`, and the oldest have neither the process nor the time.
_CODED = re.compile(rf"^[^\w\n]*?(?:(?:E[0-9A-Z]\d{{4}})?{_STAMP}\w*\({_CODE}\):|{_CODE}\b:?[ \t]*{_STAMP})(.*)$", re.M)
_SAYS_NOTHING = re.compile(r"\s*(Inner|Internal) error\W*", re.I)
_NODE = re.compile(
    r"\b(?i:op|node|for) ?\[([^\[\],]+)|\bOp:? (\S+?)(?:,| with optype|\. oppath)|^Operator (\S+) compilation"
)
_TYPE = re.compile(r"\b(?:(?:op ?)?type ?\[|optype(?::| is)? )(?:[\w.]*::\d+::)?(\w+)", re.I)
_MISSING_MODULE = re.compile(r"No module named '(\w+)")
_DISTRIBUTIONS = {"attr": "attrs", "absl": "absl-py", "yaml": "pyyaml", "google": "protobuf"}
_OWN_MODULES = ("te", "tbe")
_MAX_QUOTED = 400

_Meaning = tuple[type[EdgehaulError], str, str]
_OTHER_OPERATORS = "Export the model without that operator, or try another --opset or a newer CANN."
_ARGUMENT: _Meaning = (
    CompileError,
    "it refused an argument",
    "Check --soc, --precision-mode, the shapes and the gears against this CANN.",
)
_PYTHON_HINT = "Check the version and the packages of the python3 that atc finds, against CANN's installation guide."
_MEANINGS: dict[str, _Meaning] = {
    "E10052": (CompileError, "it refused the AIPP file", "Correct the file of --aipp."),
    "E100..": _ARGUMENT,
    "E13010|E16002|E19010|EZ9010": (UnsupportedModelError, "it has no parser for an operator", _OTHER_OPERATORS),
    "E10501|EZ0501": (UnsupportedModelError, "it has no definition of an operator", _OTHER_OPERATORS),
    "EZ3002|EZ3003": (
        UnsupportedModelError,
        "the chip has no kernel for an operator with these types and shapes",
        "Try another --precision-mode, check that CANN's operator package for this chip is installed, or export the "
        "model without that operator.",
    ),
    "E16005": (
        UnsupportedModelError,
        "the model has operators of several domains",
        "Export the model with only standard ONNX operators.",
    ),
    "E20001|E40021": (
        CompileError,
        "an operator did not compile",
        "Try another --precision-mode; with gears, build each shape alone to find the one at fault.",
    ),
    "EC0010|E40020": (CompileError, "its Python cannot import a module", _PYTHON_HINT),
    "E40002": (CompileError, "its Python is of the wrong version", _PYTHON_HINT),
    "E.9999": (CompileError, "it met an internal error", "Its own log is under ~/ascend/log, where it ran."),
    ".*": (CompileError, "", "Look the code up in Huawei's CANN error code reference."),
}
"""By patterns of codes, of which the first that matches counts. CANN renumbers its codes, so a fault has several."""


def failure_of(output: str, status: int) -> EdgehaulError:
    """`status` is as `subprocess` gives it."""
    coded = [(new or old, text.strip()) for new, old, text in _CODED.findall(output)]
    if coded:
        # A code that ends in 9999 only says "inner error", and often comes with the one that gives the cause.
        code, text = min(coded, key=lambda line: (line[0].endswith("9999"), bool(_SAYS_NOTHING.fullmatch(line[1]))))
        kind, meaning, hint = next(found for codes, found in _MEANINGS.items() if re.fullmatch(codes, code))
        said = ", as ".join(filter(None, (f"atc failed with {code}{_place(code, text)}", meaning)))
        return kind(f"{said}: {printable(text[:_MAX_QUOTED])}", hint=_python_hint(text) or hint)
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return OutOfMemoryError(
            "atc was killed, most likely for lack of memory",
            hint="Build on a larger machine: atc needs no NPU, and a host that has it is used first.",
        )
    last_lines = printable(" ".join(" ".join(output.strip().splitlines()[-4:]).split())[-_MAX_QUOTED:])
    hint = _python_hint(output) or "Run atc by hand there, to see whether CANN's toolkit is whole."
    return CompileError(f"atc ended with status {status} and no model: {last_lines or 'it printed nothing'}", hint=hint)


def _python_hint(text: str) -> str:
    """atc compiles operators with the python3 on its PATH, which is seldom the one that runs Edgehaul."""
    if module := _MISSING_MODULE.search(text):
        if module[1] in _OWN_MODULES:
            return f"{module[1]} is part of CANN's toolkit; install that again."
        return f"Install {_DISTRIBUTIONS.get(module[1], module[1])} for the python3 that atc finds."
    return "Install 'numpy<2' for the python3 that atc finds." if "NumPy 2" in text else ""


def _place(code: str, text: str) -> str:
    if code.startswith("E100"):  # These bracket an argument's name in the same way.
        return ""
    searches = (_NODE.search(text), _TYPE.search(text))
    node, kind = (printable("".join(found.groups(""))[:100]) if found else "" for found in searches)
    if node and kind:
        return f" at {node} ({kind})"
    return f" at {node or kind}" if node or kind else ""
