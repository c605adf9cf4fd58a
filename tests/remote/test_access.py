"""Who gets in, and who does not."""

import queue
import stat
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

import edgehaul
from edgehaul import AccessDeniedError, UnreachableError
from edgehaul.client import tls
from edgehaul.client.agent import AgentClient
from edgehaul.client.pki import certificates
from edgehaul.client.pki.authority import Authority
from edgehaul.client.pki.credentials import Credentials
from edgehaul.common.addresses import HostPort
from edgehaul.state.home import Home
from edgehaul_core.errors import ConfigError
from edgehaul_core.wire import inference_pb2
from edgehaul_core.wire.services import INFERENCE
from support import tools
from support.board import deploy, deploy_json
from support.machine import as_stranger
from support.models import X


@pytest.fixture
def pi(machines):
    machine = machines()
    machine.add(transport="direct").close()
    machine.address = HostPort.parse(machine.added.installed.address)
    return machine


def hello(machine, credentials, name="pi"):
    with tls.open_channel(name, machine.address, credentials) as channel:
        return AgentClient(channel).greeting


def owner():
    return Authority(Home.from_environment()).owner()


def teammate(tmp_path, monkeypatch, file_text):
    """Become another host, whose inventory has only `pi`."""
    (tmp_path / "mate/devices").mkdir(parents=True)
    (tmp_path / "mate/devices/pi.toml").write_text(file_text)
    monkeypatch.setenv("EDGEHAUL_HOME", str(tmp_path / "mate"))
    monkeypatch.setenv("EDGEHAUL_DEVICES", str(tmp_path / "mate/devices"))


def test_only_a_client_of_the_same_authority_gets_in(pi, machines, tmp_path):
    ours = owner()
    assert hello(pi, ours).pid == pi.agent.pid

    options = [("grpc.ssl_target_name_override", certificates.host_name_of("pi"))]
    without = grpc.secure_channel(str(pi.address), grpc.ssl_channel_credentials(ours.authority.encode()), options)
    for channel in (without, grpc.insecure_channel(str(pi.address))):
        with channel, pytest.raises(UnreachableError):
            AgentClient(channel)

    foreign = Authority(Home(tmp_path / "other", tmp_path)).owner()
    with pytest.raises(UnreachableError):
        hello(pi, replace(foreign, authority=ours.authority))

    other = machines("other")
    with other.add(transport="direct") as device, device._connector.over_ssh() as link:
        as_device = Credentials(
            (other.root / "store/device.key").read_text(), link.client.network().certificate, ours.authority
        )
    with pytest.raises((UnreachableError, AccessDeniedError)):
        hello(pi, as_device)


def test_the_wrong_device_behind_an_address_is_refused_by_name(pi, home, old):
    (home / "devices/oven.toml").write_text(f'address = "{pi.address}"')
    assert "is 'pi', not 'oven'" in deploy("push", old, "--device", "oven", expect=1).stderr
    (home / "devices/pi.toml").write_text(f'address = "localhost:{pi.address.port}"')
    assert deploy_json("list", "--device", "pi")["devices"][0]["models"] == []


def test_keys_stay_with_their_owners(pi, home):
    device_key = (pi.root / "store/device.key").read_text().splitlines()[1].encode()
    assert not [path for path in home.rglob("*") if path.is_file() and device_key in path.read_bytes()]
    for path in (*home.glob("authority/*"), home / "authority", pi.root / "store/device.key"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert "BEGIN" not in (home / "devices/pi.toml").read_text()


def test_a_teammate_is_granted_access_and_loses_it_even_mid_stream(pi, old, tmp_path, monkeypatch):
    file = tmp_path / "ci.pem"
    deploy("access", "grant", "ci", "-o", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n"))
    with monkeypatch.context() as elsewhere:
        teammate(tmp_path, elsewhere, f'address = "{pi.address}"')
        assert "access grant" in deploy("list", expect=1).stderr
        deploy("access", "import", file)
        deploy("push", old, "--device", "pi")

    with tls.open_channel("pi", pi.address, Credentials.read(file)) as channel:
        client = AgentClient(channel)
        for forbidden in (client.network, client.signing_request, lambda: client.revoke(["1"])):
            with pytest.raises(AccessDeniedError):
                forbidden()
        requests = queue.SimpleQueue()
        stream = INFERENCE.calls(channel)["ModelStreamInfer"](iter(requests.get, None), timeout=120)
        requests.put(inference_pb2.ModelInferRequest(model_name="net"))
        assert "missing" in next(stream).error_message
        assert "pi: told" in deploy("access", "revoke", "CI").stdout
        requests.put(inference_pb2.ModelInferRequest(model_name="net"))
        with pytest.raises(grpc.RpcError, match="revoked"):
            next(stream)
        requests.put(None)

    deploy("agent", "install", "--device", "pi")
    assert deploy_json("access", "list")["grants"][0]["revoked"]
    monkeypatch.setenv("EDGEHAUL_CREDENTIALS", str(file))
    assert "revoked" in deploy("list", expect=1).stderr


def test_a_device_that_was_away_learns_of_a_revocation_at_the_next_contact(pi, tmp_path):
    deploy("access", "grant", "ci", "-o", tmp_path / "ci.pem")
    deploy("agent", "stop", "--device", "pi")
    assert "nothing answers" in deploy("access", "revoke", "ci", expect=3).stderr
    pi.ssh(".edgehaul/current/agent start")
    assert hello(pi, Credentials.read(tmp_path / "ci.pem"))
    deploy("status")
    with pytest.raises(AccessDeniedError, match="revoked"):
        hello(pi, Credentials.read(tmp_path / "ci.pem"))


def test_a_port_closes_once_the_file_no_longer_asks_for_it(pi, home):
    file = home / "devices/pi.toml"
    file.write_text(file.read_text().replace('"direct"', '"ssh"'))
    assert pi.open_ports()
    deploy("access", "renew", "--device", "pi")
    assert pi.open_ports() == []


def test_a_full_disk_neither_admits_a_revoked_client_nor_locks_the_owner_out(pi, tmp_path):
    deploy("access", "grant", "ci", "-o", tmp_path / "ci.pem")
    pi.inject("agent", "import os\ndef full(*_): raise OSError(28, 'No space left on device')\nos.fsync = full")
    pi.ssh(".edgehaul/current/agent stop && .edgehaul/current/agent start")
    assert "space" in deploy("access", "revoke", "ci", expect=1).stderr
    deploy("list")
    with pytest.raises(AccessDeniedError, match="revoked"):
        hello(pi, Credentials.read(tmp_path / "ci.pem"))


def test_a_second_host_with_ssh_does_not_take_the_device_over_unasked(pi, home, tmp_path, monkeypatch):
    first = owner()
    teammate(tmp_path, monkeypatch, (home / "devices/pi.toml").read_text().replace('"direct"', '"auto"'))
    assert "all traffic goes over SSH" in deploy("agent", "install", "--device", "pi").stderr
    assert hello(pi, first)
    deploy("access", "renew", "--device", "pi", "--take-over")
    assert hello(pi, owner())
    with pytest.raises(UnreachableError):
        hello(pi, first)


def test_an_expiring_certificate_is_announced_and_renews_over_ssh_with_the_model_serving(machines, old, monkeypatch):
    machine = machines()
    with monkeypatch.context() as patched:
        patched.setattr(certificates, "DEVICE_DAYS", 10)
        device = machine.add(transport="auto")
    with device:
        device.push(old)
        before = device.models()
        assert "deploy access renew" in device.status().reasons[0]
        device.renew_access()
        assert (device.status().state, device.status().agent.transport, device.models()) == (
            "healthy",
            "direct",
            before,
        )

        with monkeypatch.context() as patched:
            patched.setattr(certificates, "DEVICE_DAYS", -0.5)
            with device._connector.over_ssh() as link:
                expired = Authority(Home.from_environment()).certify_device("pi", link.client.signing_request())
                link.client.set_network(replace(link.client.network(), certificate=expired))
        for transport in ("ssh", "direct"):
            device.close()
            assert device.status().agent.transport == transport


@pytest.mark.field_report("Azure/iotedge#4062")
def test_a_board_that_boots_into_1970_is_diagnosed_stays_reachable_and_keeps_serving(pi, home, old):
    tools.program("faketime")
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    deploy("push", old, "--device", "pi")
    deploy("agent", "stop", "--device", "pi")
    offset_s = int(time.time()) - 86_400
    pi.ssh(f"LD_PRELOAD={library} FAKETIME=-{offset_s} FAKETIME_DONT_FAKE_MONOTONIC=0 .edgehaul/current/agent start")
    assert "clock is wrong" in deploy("list", expect=1).stderr
    file = home / "devices/pi.toml"
    file.write_text(file.read_text().replace('"direct"', '"auto"'))
    with edgehaul.connect("pi") as device:
        status = device.status()
        assert (status.state, status.agent.transport) == ("degraded", "ssh") and "clock says 1970" in status.reasons[0]
        assert device.run("net", {"x": X})["y"][0, 0] == 2


def test_another_local_user_cannot_reach_the_socket(board):
    tools.need_root()
    socket = board.status().agent.endpoint.removeprefix("unix:")
    connect = [tools.program("perl"), "-MIO::Socket::UNIX", "-e", "IO::Socket::UNIX->new(shift) or die $!", socket]
    assert subprocess.run(connect).returncode == 0
    assert "Permission denied" in subprocess.run([*as_stranger(), *connect], capture_output=True, text=True).stderr


def test_half_a_credentials_file_is_refused(home, tmp_path):
    (tmp_path / "half.pem").write_text(owner().pem[:900])
    with pytest.raises(ConfigError, match="not a complete file"):
        Credentials.read(tmp_path / "half.pem")
