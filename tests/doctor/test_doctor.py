from dataclasses import replace
from types import SimpleNamespace

import pytest

import edgehaul
from edgehaul.doctor.accelerator import examine
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import (
    BackendError,
    DriverAccessError,
    DriverError,
    error_from_data,
    error_to_data,
)
from edgehaul_core.messages import DeviceSettings
from support.board import deploy, deploy_json, wait_until
from support.machine import free_port
from support.om_files import write_om

WRONG_SUMS = """
from edgehaul_core.runtimes.litert_session import LiteRtSession
LiteRtSession.run = lambda self, inputs: {"y": inputs["x"]}
"""
WORN_OUT = """
import os, shutil, time, edgehaul_core
usage, now = shutil.disk_usage("/"), time.time
shutil.disk_usage = lambda path: usage._replace(free=90 * 10**6)
time.time = lambda: now() - 7200
edgehaul_core.__version__ = "0.0.1"
"""


def verdicts(diagnosis, *steps):
    found = {finding.step: finding.verdict for finding in diagnosis.steps}
    return [found[step] for step in steps]


def test_a_sound_device_computes_and_keeps_nothing(board, save, tmp_path):
    shown = deploy("doctor", "--device", "board").stdout
    assert "gave the correct output on CPUExecutionProvider" in shown and shown.endswith("nothing is broken\n")
    assert verdicts(board.doctor(backend="litert"), "ssh", "libraries", "inference") == ["skipped", "ok", "ok"]
    assert board.models() == []
    wait_until(lambda: not board.blobs())

    assert verdicts(board.doctor(backend="ascend-sim"), "inference") == ["skipped"]
    source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    board.push(write_om(tmp_path / "npu.om"), source=source, backend="ascend-sim")
    (trial,) = (step for step in board.doctor(backend="ascend-sim").steps if step.step == "inference")
    assert trial.detail.startswith("npu passed its check") and "simulated" in trial.detail


def test_faults_on_the_device_are_named_in_order(board):
    board.inject("agent", WORN_OUT)
    board.inject("worker", WRONG_SUMS)
    diagnosis = board.doctor(backend="litert")
    assert verdicts(diagnosis, "clock", "versions", "disk", "inference") == ["warning", "warning", "broken", "broken"]
    assert "deploy remove" in diagnosis.first_broken.cure

    board.inject("worker", "import sys; sys.modules['tinygrad'] = None")
    (entry,) = deploy_json("doctor", "--device", "board", "--backend", "opencl", expect=1)["devices"]
    steps = {step["step"]: step for step in entry["steps"]}
    assert (entry["ok"], entry["broken"], steps["inference"]["verdict"]) == (False, "disk", "skipped")
    assert steps["libraries"]["verdict"] == "broken" and "pip install 'tinygrad" in steps["libraries"]["cure"]


@pytest.mark.parametrize(
    ("kind", "step"), [(DriverError, "driver"), (DriverAccessError, "permissions"), (BackendError, "libraries")]
)
def test_a_probes_refusal_goes_to_its_step(kind, step):
    def probe(backend, settings):
        raise error_from_data(error_to_data(kind("it failed", hint="The cure.")))

    (finding,) = examine(SimpleNamespace(probe=probe), "cuda", DeviceSettings())
    assert (finding.step, finding.verdict, finding.cure) == (step, "broken", "The cure.")


def test_each_way_to_a_remote_agent_is_tried_alone(machines, home):
    machine, closed = machines(), f"127.0.0.1:{free_port()}"

    def diagnosis(**changes):
        config = replace(Inventory(home / "devices").get("pi"), **changes)
        with edgehaul.Device(config, Home.from_environment()) as device:
            return device.doctor(backend="ascend-sim")

    machine.add(transport="direct").close()
    assert verdicts(diagnosis(), "ssh", "port", "certificate", "agent") == ["ok"] * 4
    assert verdicts(diagnosis(address=closed, transport="auto"), "port", "libraries") == ["warning", "ok"]
    assert "is 'pi', not 'other'" in diagnosis(name="other", ssh=None).first_broken.detail
    machine.known_hosts.write_text("")
    refused = diagnosis(transport="ssh")
    assert (refused.first_broken.step, refused.unreachable) == ("ssh", False)

    (home / "devices/off.toml").write_text(f'address = "{closed}"')
    assert "cure for port" in deploy("doctor", "--device", "off", expect=3).stdout


def test_a_model_that_the_simulator_cannot_run_proves_no_inference(board, tmp_path):
    board.push(write_om(tmp_path / "net.om"), backend="ascend-sim")
    finding = next(step for step in board.doctor(backend="ascend-sim").steps if step.step == "inference")
    assert finding.verdict == "skipped" and "cannot run it" in finding.detail
