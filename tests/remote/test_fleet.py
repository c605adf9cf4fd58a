"""Rollouts, monitoring and capture, over SSH and over mutual TLS."""

import grpc
import numpy as np
import pytest

import edgehaul
from edgehaul.fleet.monitoring.monitor import Monitor
from edgehaul.fleet.monitoring.polling import PollingSource
from edgehaul.state.home import Home
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.services import MANAGEMENT
from support import models
from support.board import deploy_json, wait_until
from support.machine import free_port
from support.models import X


@pytest.mark.parametrize("transport", ["direct", "ssh"])
def test_a_device_is_rolled_out_to_monitored_and_captured_from(machines, old, new, tmp_path, transport):
    machine, inference_port = machines(), f"127.0.0.1:{free_port()}"
    renamed = models.save(tmp_path / "net.onnx", "g (float[n, 4] z) => (float[n, 4] y) { y = Neg(z) }")
    source, steps = PollingSource(Home.from_environment(), lambda: ["pi"]), []

    def restart_the_agent_once(_, progress):
        steps.append(progress.step)
        if progress.step.startswith("loading") and "reconnected; resuming" not in steps:
            machine.ssh(".edgehaul/current/agent stop")
            if transport == "direct":  # Over SSH, the host starts it.
                machine.ssh(".edgehaul/current/agent start")

    def seen():
        status = monitor.snapshot("pi").answer
        return status and [(model.version, model.recent_requests) for model in status.models]

    with (
        machine.add(transport=transport, inference_address=inference_port) as device,
        Monitor(source, interval_s=0.1) as monitor,
    ):
        assert monitor.wait_for_first_round()
        first = edgehaul.roll_out([device], old, on_progress=restart_the_agent_once, compile=False)
        assert first.rollout.state == "done" and "reconnected; resuming" in steps, first.rollout.reason
        device.run("net", {"x": X})
        wait_until(lambda: seen() == [(1, 1)])
        assert monitor.snapshot("pi").answer.agent.transport == transport

        refused = deploy_json("push", renamed, "--all", "--canary", 1, "--no-compile", expect=1)["rollout"]
        assert refused["state"] == "stopped" and "live requests" in refused["reason"]
        second = deploy_json("push", new, "--all", "--soak", 0.1, "--no-compile")
        assert (second["state"], second["changed_devices"]) == ("done", ["pi"])
        wait_until(lambda: seen() == [(2, 1)])
        (status,) = deploy_json("status")["devices"]
        assert (status["agent"]["transport"], status["models"][0]["probation"]["earlier_version"]) == (transport, 1)

        (sample,) = device.capture("net", tmp_path / "captured")
        np.testing.assert_array_equal(np.load(sample)["x"], X)
        with grpc.insecure_channel(inference_port) as channel, pytest.raises(grpc.RpcError) as refusal:
            next(MANAGEMENT.calls(channel)["Capture"](pb.CaptureRequest(model="net"), timeout=30))
        assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED

        machine.ssh(".edgehaul/current/agent stop")
        wait_until(lambda: monitor.snapshot("pi").state == "unreachable")
        assert monitor.snapshot("pi").last_good.models[0].version == 2
