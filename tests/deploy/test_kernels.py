"""Listing kernels, and refusing a model only when one is certain to be missing."""

import json
from dataclasses import replace
from unittest import mock

import pytest
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.compiler.formats.ort import write_ort
from edgehaul.deploy.kernels.report import host_kernels, require_kernels
from edgehaul_core.errors import EdgehaulError, UnsupportedModelError, VersionMismatchError
from edgehaul_core.messages import DeviceSettings, KernelList
from edgehaul_core.runtimes.ort_session import OrtSession, session_options

OPSETS = '"": 18, "my": 1'
FUNCTION = '<domain: "my", opset_import: ["": 18]> F (a) => (b) { b = %s(a) }'
BRANCHES = """<then_branch = t () => (uint16[2] a) { a = Max(x, x) },
               else_branch = e () => (uint16[2] b) { b = Identity(x) }>"""
RUNNING = {
    "a local function": "g (float[2] x) => (float[2] y) { y = my.F(x) }" + FUNCTION % "Neg",
    "a function that is never called": "g (double[2] x) => (double[2] y) { y = Neg(x) }" + FUNCTION % "Acosh",
    "a function body": "g (float[2] x) => (float[2] y) { y = Mish(x) }",
    "a constant": "g (int64[1] x) => (int64[1] y) { k = Constant<value = int64[1] {1}>()  y = Add(x, k) }",
    "float16, which gets casts": "g (float16[2] x) => (float16[2] y) { y = Acos(x) }",
    "a branch that is never taken": "g (uint16[2] x) => (uint16[2] y) { c = Constant<value = bool {0}>()  y = If(c) "
    + BRANCHES
    + "}",
}
LACKING = {
    "my:Op (opset 1)": "g (float[2] x) => (float[2] y) { y = my.Op(x) }",
    "Max (opset 18) on uint16": "g (uint16[2] x, bool c) => (uint16[2] y) { y = If(c) " + BRANCHES + "}",
    "Acosh (opset 18) on double": "g (float[2] x) => (double[2] y) { d = Cast<to = 11>(x)  y = my.F(d) }"
    + FUNCTION % "Acosh",
}


@pytest.fixture(scope="module")
def listed():
    report = host_kernels()
    return KernelList(report.runtime, report.kernels)


def require(model, answer):
    require_kernels(mock.Mock(kernels=mock.Mock(side_effect=[answer])), model, "cpu", DeviceSettings())


@pytest.mark.parametrize("case", RUNNING)
def test_a_model_that_runs_is_not_refused(save, listed, case):
    model = save(RUNNING[case], opsets=OPSETS)
    assert OrtSession(model, session_options()).outputs
    require(model, listed)


@pytest.mark.parametrize("missing", LACKING)
def test_a_model_that_cannot_load_is_refused_by_operator_and_type(save, listed, missing):
    model = save(LACKING[missing], opsets=OPSETS)
    with pytest.raises(EdgehaulError):
        OrtSession(model, session_options())
    with pytest.raises(UnsupportedModelError) as refusal:
        require(model, listed)
    assert refusal.value.message.endswith(f"has no kernel for {missing}")


def test_a_kernel_that_only_the_device_lacks_is_found_in_either_format(save, listed, tmp_path):
    model = save("g (float[2] x) => (float[2] y) { a = Abs(x)  y = Neg(a) }")
    write_ort(model, tmp_path / "flat")
    older = replace(listed, kernels=tuple(k for k in listed.kernels if k.op != "Neg" or k.first_opset < 13))
    for path in (model, tmp_path / "flat"):
        require(path, listed)
        with pytest.raises(UnsupportedModelError, match=r"for Neg \(opset 17\)\."):
            require(path, older)


@pytest.mark.parametrize("answer", [KernelList("x", unlisted_reason="it cannot"), VersionMismatchError("too old")])
def test_preflight_passes_where_nothing_can_be_told(save, listed, answer):
    model = save(LACKING["my:Op (opset 1)"], opsets=OPSETS)
    require(model, answer)
    with pytest.raises(UnsupportedModelError):
        require(model, listed)


def test_of_the_real_models_only_the_one_with_custom_operators_lacks_kernels(data):
    lacking = {path.stem for path in (data / "onnx").rglob("*.onnx") if host_kernels(path).missing}
    assert lacking == {"superres_custom_ops"}


def test_the_command_asks_the_host_or_a_device(board, save, listed):
    def kernels(*arguments):
        done = CliRunner().invoke(app, ["kernels", *map(str, arguments)])
        return done.exit_code, done.output

    good, bad = save(RUNNING["a constant"], "good.onnx"), save(LACKING["my:Op (opset 1)"], "bad.onnx", opsets=OPSETS)
    assert kernels(good)[0] == 0
    code, text = kernels(bad)
    assert (code, "my:Op" in text) == (1, True)
    code, text = kernels(bad, "--device", "board", "--json")
    (entry,) = json.loads(text)["devices"]
    assert (code, entry["ok"], entry["missing"]) == (1, False, [{"op": "my:Op", "opset": 1, "types": []}])

    client = board._client
    assert client.kernels("cpu", DeviceSettings()) == listed
    few = client.kernels("cpu", DeviceSettings(), ["Neg", "com.microsoft:FusedConv"])
    assert {kernel.op for kernel in few.kernels} == {"Neg", "FusedConv"}
    assert "cannot list" in client.kernels("ascend-sim", DeviceSettings()).unlisted_reason
