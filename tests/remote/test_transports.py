import subprocess

import grpc
import pytest
import tritonclient.grpc as triton

import edgehaul
from edgehaul import NotFoundError, UnreachableError
from edgehaul.client.agent import AgentClient
from edgehaul_core.errors import ConflictError, VersionMismatchError
from support import models, tools
from support.board import DEPLOY, deploy, deploy_json, wait_until
from support.machine import free_port
from support.models import X


def infer(endpoint):
    x = triton.InferInput("x", [1, 4], "FP32")
    x.set_data_from_numpy(X)
    with triton.InferenceServerClient(endpoint) as client:
        return client.infer("net", [x]).as_numpy("y")[0, 0]


def assert_offers_inference_alone(endpoint):
    assert infer(endpoint) == 2
    with grpc.insecure_channel(endpoint) as channel, pytest.raises(VersionMismatchError, match="does not offer"):
        AgentClient(channel)


@pytest.mark.parametrize("way", ["direct", "ssh", "jump"])
def test_the_same_push_works_every_way(machines, tmp_path, monkeypatch, way):
    machine = machines()
    machine.profile("echo 'Welcome to the board'")
    if way == "jump":
        machines("gate", jump=True)
        machine.ssh_config.write_text(f"Host pi\n ProxyJump gate\n{machine.ssh_config.read_text()}")
    for variable in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(variable, "http://127.0.0.1:9")
    options = {"direct": ["--address", f"127.0.0.1:{free_port()}"], "ssh": ["--transport", "ssh"], "jump": []}[way]
    added = deploy("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config, *options).stdout
    assert "does not survive a reboot" in added and "device's own grpcio" in added
    model = models.heavy(tmp_path / "a;b $(x).onnx", 5_000_000)
    (pushed,) = deploy_json("push", model, "--device", "pi")["devices"]
    assert (pushed["check"], pushed["model"]) == ("passed", "a;b $(x)")
    (status,) = deploy_json("status")["devices"]
    assert status["agent"]["transport"] == ("direct" if way == "direct" else "ssh")
    assert (status["agent"]["endpoint"] is None) == (machine.open_ports() == []) == (way != "direct")


def test_auto_takes_a_free_port_and_falls_back_to_ssh_when_it_is_gone(machines, old, home):
    machine = machines()
    deploy("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config)
    (port,) = machine.open_ports()
    assert f'address = "127.0.0.1:{port}"' in (home / "devices/pi.toml").read_text()
    with edgehaul.connect("pi") as device:
        device.push(old)
        assert device.status().agent.transport == "direct"
        device.stop_agent()
        assert deploy_json("status", expect=3)["devices"][0]["reasons"][0].startswith("the agent is not running")
        assert device.status().agent.transport == "ssh"
        device.close()
        assert device.status().agent.transport == "direct"


def test_auto_closes_a_port_that_cannot_be_reached(machines):
    machine = machines()
    machine.inject("agent", "import edgehaul_agent.rpc.listeners as l; l.Client.among = lambda names: None")
    with machine.add(transport="auto") as device:
        assert (device.status().agent.transport, machine.open_ports()) == ("ssh", [])
    assert "no port was opened" in machine.added.warnings[0]


def test_a_device_with_no_agent_says_how_to_get_one(machines, home):
    machine = machines()
    (home / "devices/pi.toml").write_text(f'ssh = "pi"\nssh_config = "../../{machine.ssh_config.name}"')
    with edgehaul.connect("pi") as device, pytest.raises(NotFoundError, match="deploy agent install"):
        device.models()


def test_forward_offers_inference_alone_and_outlasts_a_restart(machines, old):
    with machines().add() as device:
        device.push(old)
        with subprocess.Popen([*DEPLOY, "forward", "--device", "pi"], stdout=subprocess.PIPE, text=True) as forward:
            try:
                endpoint = forward.stdout.readline().split(" at ")[1].split(",")[0]
                assert endpoint.startswith("127.0.0.1:")
                assert_offers_inference_alone(endpoint)
                with pytest.raises(ConflictError), device.forward(int(endpoint.split(":")[1])):
                    pass
                device.stop_agent()
                with triton.InferenceServerClient(endpoint) as client:
                    with pytest.raises(triton.InferenceServerException, match="UNAVAILABLE"):
                        client.is_server_live()
                    answers = []
                    client.start_stream(lambda result, error: answers.append(error))
                    client.async_stream_infer("absent", [])
                    assert "no model named" in str(wait_until(lambda: answers)[0])
                assert infer(endpoint) == 2
            finally:
                forward.kill()


def test_the_inference_port_never_offers_management_and_the_socket_serves_applications(machines, old, home):
    machine, endpoint = machines(), f"127.0.0.1:{free_port()}"
    with machine.add(inference_address=endpoint) as device:
        device.push(old)
        device.stop_agent()
        socket = machine.ssh(".edgehaul/current/agent start").split('"socket": "')[1].split('"')[0]
        assert infer(f"unix:{socket}") == 2
        assert_offers_inference_alone(endpoint)
    file = home / "devices/pi.toml"
    file.write_text(file.read_text().replace("inference_address", "# "))
    deploy("access", "renew", "--device", "pi")
    assert machine.open_ports() == []


@pytest.mark.field_report("sgl-project/sglang#19986")
@pytest.mark.parametrize("transport", ["direct", "ssh"])
@pytest.mark.waits
def test_a_silent_load_that_outlasts_many_pings_completes(machines, old, transport):
    machine = machines()
    slow = "import time, edgehaul_agent.backends.cpu as c; c.set_device = lambda s: time.sleep(13) or c.CpuDevice()"
    machine.inject("worker", slow)
    with machine.add(transport=transport) as device:
        assert device.push(old).check == "passed"


@pytest.mark.parametrize("transport", ["direct", "ssh"])
@pytest.mark.waits
def test_a_frozen_agent_is_noticed_by_pings_in_the_middle_of_a_call(machines, old, transport):
    machine = machines()
    machine.inject("worker", "import os, signal; os.kill(os.getppid(), signal.SIGSTOP)")
    with machine.add(transport=transport) as device, pytest.raises(UnreachableError, match="timeout"):
        device.push(old, reconnect_s=0)


@pytest.fixture
def cable(machines):
    """A device at the far end of a cable, and a way to run the command line at the near end."""
    with tools.linked_namespaces() as (near, far):
        machine = machines(namespace=far, host="10.77.0.2")

        def start(*arguments):
            command = [tools.program("ip"), "netns", "exec", near, *DEPLOY, *map(str, arguments)]
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

        def finish(process, expect=0):
            output = process.communicate(timeout=120)[0]
            assert process.returncode == expect, output
            return output

        yield machine, near, far, start, finish


@pytest.mark.field_report("hub.mender.io/t/8299")
@pytest.mark.parametrize("transport", ["direct", "ssh"])
@pytest.mark.waits
def test_a_link_that_turns_black_mid_push_is_noticed_and_the_push_resumes(cable, old, tmp_path, transport):
    machine, near, far, start, finish = cable
    finish(start("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config, "--transport", transport))
    finish(start("push", old, "--device", "pi"))
    tools.run_in(near, "tc qdisc add dev cable root tbf rate 8mbit burst 32kb latency 50ms")
    pushing = start("push", models.heavy(tmp_path / "net.onnx", 20_000_000), "--device", "pi")
    wait_until(lambda: any(path.stat().st_size > 500_000 for path in machine.root.glob("store/partial/*")))
    tools.run_in(
        far, "nft add table inet hole { chain inbound { type filter hook input priority 0 ; policy drop ; } ; }"
    )
    assert any("reconnecting" in line for line in pushing.stdout)
    tools.run_in(far, "nft delete table inet hole")
    tools.run_in(near, "tc qdisc del dev cable root")
    assert "version 2 is serving" in finish(pushing)


@pytest.mark.waits
def test_a_slow_link_is_not_taken_for_a_dead_one(cable, tmp_path):
    machine, near, _, start, finish = cable
    finish(start("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config, "--transport", "ssh"))
    tools.run_in(near, "tc qdisc add dev cable root tbf rate 512kbit burst 16kb latency 20s")
    assert "check passed" in finish(start("push", models.heavy(tmp_path / "net.onnx", 1_000_000), "--device", "pi"))
