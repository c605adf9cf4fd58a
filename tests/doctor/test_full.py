"""`doctor --full`: the contract passes on a sound back end, and each way of breaking it is found."""

from dataclasses import replace

import pytest

import edgehaul
from edgehaul.doctor.findings import CONTRACT_STEPS, Finding, Verdict
from edgehaul.doctor.report import support_row
from edgehaul_core.messages import AgentInfo, Capabilities
from edgehaul_core.telemetry import Hardware
from edgehaul_core.tensors import TensorSpec
from support.ascend import install_stand_in
from support.atc import StandInAtc
from support.board import Board, deploy, deploy_json, wait_until
from support.models import X
from support.om_files import write_om

PICTURE = TensorSpec("x", "float32", (1, 3, 8, 8), "NCHW")
LITERT = """

from edgehaul_core.runtimes.litert_session import LiteRtSession
run, seen = LiteRtSession.run, []
def faulty(self, inputs):
    answer = run(self, inputs)
    seen.append(answer)
    return {}
LiteRtSession.run = faulty
"""
ACCEPTS_ANY_SHAPE = """
from edgehaul_agent.worker.validation import InputRules
from edgehaul_core.runtimes.litert_session import LiteRtSession
run = LiteRtSession.run
InputRules.require_form = lambda self, inputs: None
LiteRtSession.run = lambda self, inputs: run(self, {"x": inputs["x"].reshape(1, 4)})
"""


def steps(diagnosis, verdict):
    return [each.step for each in diagnosis.steps if each.step in CONTRACT_STEPS and each.verdict == verdict]


def test_a_sound_back_end_passes_beside_a_serving_model_and_leaves_nothing(board, save, tmp_path):
    board.push(save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"), name="own")
    before, blobs = board.models(), board.blobs()
    (entry,) = deploy_json("doctor", "-d", "board", "--full", "-o", tmp_path / "report.md")["devices"]
    verdicts = {step["step"]: step["verdict"] for step in entry["steps"]}
    assert {step for step in CONTRACT_STEPS if verdicts[step] != "ok"} <= {"float16", "fast math"}
    report = (tmp_path / "report.md").read_text()
    assert report == entry["report"] and "| `cpu` on " in report and "Passed: push, answers" in report
    assert [(model.name, model.worker_pid) for model in board.models()] == [("own", before[0].worker_pid)]
    assert board.run("own", {"x": X}).version == 1 and board.status().state == "healthy"
    assert deploy_json("sessions", "list")["sessions"] == []
    wait_until(lambda: board.blobs() == blobs)


@pytest.mark.parametrize(
    ("fault", "step"),
    [
        (LITERT.format('{"y": answer["y"].clip(max=3)}'), "answers"),
        (LITERT.format("seen[-2] if len(seen) > 12 else answer"), "callers"),
        (ACCEPTS_ANY_SHAPE, "bad input"),
    ],
    ids=["wrong beyond the check's sample", "stale answers", "no validation"],
)
def test_a_back_end_that_passes_the_plain_diagnosis_and_breaks_the_contract_is_found(board, fault, step):
    board.inject("worker", fault)
    diagnosis = board.doctor(backend="litert", full=True)
    assert diagnosis.first_broken.step == step and f"**Failed: {step}" in diagnosis.report
    assert board.models() == []


def test_a_vendors_back_end_is_tried_with_the_owners_model(board, tmp_path, monkeypatch):
    npu = install_stand_in(tmp_path / "toolkit", monkeypatch)
    assert "`--model FILE`" in board.doctor(backend="ascend", full=True).first_broken.cure
    diagnosis = board.doctor(backend="ascend", full=True, model=npu.learn(write_om(tmp_path / "net.om")))
    assert steps(diagnosis, "skipped") == ["push", "float16", "fast math", "int8", "batching"]
    assert diagnosis.first_broken is None
    assert "Ascend310B4" in diagnosis.report and "stand-in" in diagnosis.report


@pytest.mark.parametrize(
    "built",
    [
        {
            "inputs": [TensorSpec("x", "float32", (None, 4))],
            "outputs": [TensorSpec("y", "float32", (None, 4))],
            "gears": [[4], [8]],
        },
        {"inputs": [PICTURE], "outputs": [replace(PICTURE, name="y")], "dynamic_aipp": {"x": 96}},
    ],
    ids=["gears", "NV12"],
)
def test_an_owners_model_with_gears_or_packed_pictures_passes(board, tmp_path, monkeypatch, built):
    npu = install_stand_in(tmp_path / "toolkit", monkeypatch)
    diagnosis = board.doctor(backend="ascend", full=True, model=npu.learn(write_om(tmp_path / "net.om", **built)))
    assert diagnosis.first_broken is None and "bad input" in steps(diagnosis, "ok")


def test_a_chip_that_always_answers_alike_passes_no_step(board, tmp_path, monkeypatch):
    npu = install_stand_in(tmp_path / "toolkit", monkeypatch)
    zeros = npu.learn(write_om(tmp_path / "net.om", outputs=[TensorSpec("y", "int32", (1, 4))]))
    assert steps(board.doctor(backend="ascend", full=True, model=zeros), "ok") == ["removal"]


def test_atc_builds_the_built_in_model_and_a_chip_that_miscomputes_fails(board, home, tmp_path, monkeypatch):
    install_stand_in(tmp_path / "toolkit", monkeypatch)
    StandInAtc(tmp_path / "toolkit")
    broken = board.doctor(backend="ascend", full=True).first_broken
    assert broken.step == "push" and "the check failed on the device" in broken.detail
    with Board(home, "sim", monkeypatch, 'backend = "ascend-sim"\nsoc = "Ascend310B4"') as simulator:
        assert steps(simulator.doctor(full=True), "ok") == [*CONTRACT_STEPS[:8], "removal"]


def test_a_broken_device_gets_no_push_and_no_report(board, tmp_path):
    board.inject("worker", "import sys; sys.modules['tinygrad'] = None")
    diagnosis = board.doctor(backend="opencl", full=True)
    assert (diagnosis.first_broken.step, diagnosis.report) == ("libraries", None)
    assert steps(diagnosis, "skipped") == list(CONTRACT_STEPS)
    with pytest.raises(edgehaul.NotFoundError, match="absent"):
        board.doctor(full=True, model=tmp_path / "absent.om")
    for flag in ("--model", "--output"):
        assert f"{flag} needs --full" in deploy("doctor", "-d", "board", flag, "x", expect=2).stderr


def test_the_report_is_one_row_of_text_that_identifies_no_device():
    findings = [Finding("push", Verdict.BROKEN, "/home/ada/model.om is damaged")]
    agent = AgentInfo("1", 1, 1, 7, "secret-host", "aarch64", "3.11", 0.0, "secret-id")
    hardware = Hardware(board="Pi | <b>5</b>\n[x](y)", versions={"driver": "1.2", "onnxruntime": "9"})
    found = Capabilities("rknn", ("rknn",), "RKNN 2", soc="rk3588")
    *_, row = support_row(findings, found, agent, hardware, own_model=False).splitlines()
    assert row.startswith(r"| `rknn` on rk3588, Pi \| \<b\>5\</b\> \[x\](y), aarch64 | by `deploy doctor")
    assert "RKNN 2, driver 1.2, Python 3.11" in row and "secret" not in row and "ada" not in row
    assert "| simulated" in support_row([], replace(found, simulated=True), agent, hardware, own_model=True)
