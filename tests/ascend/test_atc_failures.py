"""What atc prints when it fails, in the forms of CANN's old and current error managers."""

import pytest

from edgehaul_core import errors
from edgehaul_core.ascend.atc_failures import failure_of

FAILED = "ATC run failed, Please check the detail log, Try 'atc --help' for more information\n"
STAMP = "[PID: 4021] 2026-07-24-14:53:34.118.204"
NO_KERNEL = "No supported Ops kernel and engine are found for [/head/Mod_3], optype [Mod]."


@pytest.mark.parametrize(
    "line",
    [
        f"EZ3003: {NO_KERNEL}",
        f"EZ3003: 2024-05-06-10:11:12.131.415 {NO_KERNEL}",
        f"EZ3003: {STAMP} {NO_KERNEL}",
        f"{STAMP} Unsupported_Operator(EZ3003): {NO_KERNEL}",
        f"{STAMP} (EZ3003): {NO_KERNEL}",
    ],
)
def test_every_form_of_a_line_keeps_the_operator(line):
    more = "        Possible Cause: none\n        Solution: none\nTraceBack (most recent call last):\n" + "  x\n" * 9
    error = failure_of(f"{FAILED}{line}\n{more}", 255)
    assert isinstance(error, errors.UnsupportedModelError) and "--precision-mode" in error.hint
    assert error.message.startswith("atc failed with EZ3003 at /head/Mod_3 (Mod), as")
    assert error.message.endswith(f": {NO_KERNEL}")


@pytest.mark.parametrize(
    ("code", "text", "place", "hint"),
    [
        ("E13010", "No operator plugin is registered for Op: /a/Col2Im, optype: ai.onnx::18::Col2Im.",
         " at /a/Col2Im (Col2Im)", "--opset"),
        ("E16002", "No ONNX parser is registered for optype ai.onnx::15::Trilu.", " at Trilu", "--opset"),
        ("E10501", "IR for Op n.1 with optype Foo is not registered.", " at n.1 (Foo)", "--opset"),
        ("EZ0501", "IR for Op [n, optype [Foo]], is not registered.", " at n (Foo)", "--opset"),
        ("EZ3002", "Optype [Conv2D] of Ops kernel [AIcoreEngine] is unsupported. Reason: type DT_FLOAT.",
         " at Conv2D", "--precision-mode"),
        ("E20001", "Operator /b/Add.1 compilation failed. Optype is Add.", " at /b/Add.1 (Add)", "gears"),
        ("E40021", "Failed to compile Op /c. oppath is /opp/add.py and optype is Add.", " at /c (Add)", "gears"),
        ("E10016", "Op name x specified in --input_shape is not found in the model.", "", "--soc"),
        ("E10052", "AIPP configuration is invalid. Reason: no aipp_mode.", "", "--aipp"),
        ("E16005", "The model has 2 --domain_version fields, but only one is allowed.", "", "standard"),
        ("EC0010", "Failed to import Python module [No module named 'scipy'].", "", "Install scipy"),
        ("E40020", "Failed to import Python module tbe. Reason: No module named 'attr'.", "", "Install attrs"),
        ("EC0010", "Failed to import Python module [`np.float_` was removed in the NumPy 2.0 release.].",
         "", "numpy<2"),
        ("E40002", "Unsupported Python version: 3.6. Expected: 3.7 or later.", "", "python3"),
        ("E77777", "Something new.", "", "error code reference"),
    ],
)  # fmt: skip
def test_a_code_has_its_place_and_its_hint(code, text, place, hint):
    error = failure_of(f"{FAILED}{STAMP} Some_Title({code}): {text}\n", 255)
    assert error.message.split(", as ")[0].split(": ")[0] == f"atc failed with {code}{place}"
    assert error.message.endswith(text) and hint in error.hint


def test_an_internal_error_is_quoted_from_the_line_with_its_cause():
    lines = f"E19999: Internal error!\nE19999{STAMP} (E19999):  Infer shape failed, node:Pad_2[FUNC:Run][FILE:a.cc]\n"
    assert "internal error: Infer shape failed, node:Pad_2" in failure_of(FAILED + lines, 255).message


def test_a_warning_is_not_taken_for_the_cause():
    lines = f"{STAMP} Performance(W11001): Op [a] is slow.\n{STAMP} Unsupported_Operator(EZ3003): {NO_KERNEL}\n"
    assert "EZ3003 at /head/Mod_3" in failure_of(lines, 255).message
