"""Logins to OpenSSH, Dropbear and a server on Go's SSH library."""

import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import paramiko
import pytest

from edgehaul import AccessDeniedError, UnreachableError
from support.machine import keygen
from support.ssh_servers import PASSWORD, Typing, certify, output_of, ssh_agent, ssh_server

SERVERS = ["openssh", "dropbear", "go"]
# Dropbear takes no certificates.
CERTIFYING = ["openssh", "go"]


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as running:
        yield cache(lambda kind, settings="": running.enter_context(ssh_server(kind, settings)))


@pytest.fixture(scope="module")
def fresh_key(tmp_path_factory):
    """Copies one key of each kind, because an RSA key is slow to make."""
    made = cache(lambda kind: keygen(tmp_path_factory.mktemp("keys") / kind, kind=kind))

    def copy(path, kind):
        shutil.copy(f"{made(kind)}.pub", f"{path}.pub")
        return shutil.copy(made(kind), path)

    return copy


@pytest.fixture
def logs_in(tmp_path):
    def attempt(server, settings, prompts=None):
        (tmp_path / "known").write_text(f"* {server.host_key}")
        defaults = f"UserKnownHostsFile {tmp_path}/known\nIdentityAgent none\nIdentityFile {tmp_path}/missing"
        (tmp_path / "config").write_text(f"{settings}\n{defaults}")
        return output_of("echo in", f"pi@127.0.0.1:{server.port}", tmp_path / "config", prompts) == "in"

    return attempt


@pytest.mark.field_report("golang/crypto#322")
@pytest.mark.parametrize("kind", SERVERS)
def test_the_keys_are_tried_in_turn(servers, logs_in, tmp_path, kind):
    server, refused = servers(kind), keygen(tmp_path / "refused")
    (tmp_path / "broken").write_text("not a key")
    for key_kind in ("ed25519", "ecdsa", "rsa"):
        server.authorize(key := keygen(tmp_path / key_kind, kind=key_kind))
        assert logs_in(server, f"IdentityFile {refused}\nIdentityFile {tmp_path}/broken\nIdentityFile {key}")
    with pytest.raises(AccessDeniedError, match=r"did not let pi@.* in; it takes .*publickey"):
        logs_in(server, f"IdentityFile {refused}")


@pytest.mark.parametrize("server", [*((kind,) for kind in SERVERS), ("go", "keyboard-interactive")], ids="-".join)
def test_a_password_follows_a_refused_key_and_is_asked_for_once(servers, logs_in, tmp_path, server):
    settings = f"IdentityFile {keygen(tmp_path / 'refused')}"
    assert logs_in(servers(*server), settings, Typing(PASSWORD))
    with pytest.raises(AccessDeniedError, match="did not let"):
        logs_in(servers(*server), settings, wrong := Typing("wrong"))
    assert len(wrong.asked) == 1


@pytest.mark.parametrize("kind", CERTIFYING)
@pytest.mark.parametrize("key_kind", ["ed25519", "ecdsa", "rsa"])
def test_a_certificate_is_found_beside_its_key_by_name_or_in_the_agent(
    servers, logs_in, fresh_key, tmp_path, kind, key_kind
):
    server, key = servers(kind), fresh_key(tmp_path / "key", key_kind)
    certificate = certify(server.folder / "ca", key, "-n", "pi")
    assert logs_in(server, f"IdentityFile {key}")
    with ssh_agent(key) as agent:
        assert logs_in(server, f"IdentityAgent {agent}")
    elsewhere = certificate.rename(tmp_path / "issued today")
    assert logs_in(server, f'IdentityFile {key}\nCertificateFile "{elsewhere}"')
    with ssh_agent(key) as agent:
        assert logs_in(server, f'IdentityAgent {agent}\nCertificateFile "{elsewhere}"')
        with pytest.raises(AccessDeniedError):
            logs_in(server, f"IdentityAgent {agent}")


@pytest.mark.parametrize("kind", SERVERS)
def test_an_expired_certificate_does_not_hide_its_key(servers, logs_in, tmp_path, kind):
    server = servers(kind)
    server.authorize(key := keygen(tmp_path / "key"))
    certify(server.folder / "ca", key, "-n", "pi", "-V", "20200101:20200102")
    assert logs_in(server, f"IdentityFile {key}")


def test_an_empty_certificate_file_does_not_hide_its_key(servers, logs_in, tmp_path):
    server = servers("openssh")
    server.authorize(key := keygen(tmp_path / "key"))
    Path(f"{key}-cert.pub").touch()
    assert logs_in(server, f"IdentityFile {key}")


def test_the_configuration_picks_one_of_the_agents_many_keys(servers, logs_in, tmp_path, monkeypatch):
    server = servers("openssh")
    keys = [keygen(tmp_path / f"key{number}") for number in range(8)]
    server.authorize(keys[-1])
    with ssh_agent(*keys) as agent:
        monkeypatch.setenv("OTHER_AGENT", str(agent))
        with pytest.raises(AccessDeniedError, match="hung up after 6 attempts"):
            logs_in(server, "IdentityAgent $OTHER_AGENT")
        keys[-1].unlink()
        for named in (keys[-1], f"{keys[-1]}.pub"):
            assert logs_in(server, f"IdentityAgent ${{OTHER_AGENT}}\nIdentitiesOnly yes\nIdentityFile {named}")
        with pytest.raises(AccessDeniedError, match="it takes"):
            logs_in(server, "IdentityAgent $OTHER_AGENT\nIdentitiesOnly yes")


def test_a_locked_key_with_no_public_file_is_recognised_in_the_agent(servers, logs_in, tmp_path):
    server, key = servers("openssh"), keygen(tmp_path / "key")
    server.authorize(key)
    with ssh_agent(key) as agent:
        lock(key)
        Path(f"{key}.pub").unlink()
        assert logs_in(server, f"IdentityAgent {agent}\nIdentitiesOnly yes\nIdentityFile {key}")


def lock(key):
    subprocess.run(["ssh-keygen", "-qp", "-a", "1", "-P", "", "-N", "open sesame", "-f", key], check=True)


def test_a_server_may_want_a_key_and_a_password(servers, logs_in):
    server = servers("openssh", "AuthenticationMethods publickey,password")
    assert logs_in(server, f"IdentityFile {server.folder}/id", Typing(PASSWORD))
    with pytest.raises(AccessDeniedError, match="it takes password"):
        logs_in(server, f"IdentityFile {server.folder}/id")


@pytest.mark.parametrize(
    "setting", ["PasswordAuthentication no", "PreferredAuthentications publickey", "BatchMode yes"]
)
def test_a_password_is_not_asked_for_where_the_configuration_forbids_it(servers, logs_in, setting):
    with pytest.raises(AccessDeniedError):
        logs_in(servers("openssh"), setting, typing := Typing(PASSWORD))
    assert typing.asked == []


@pytest.mark.parametrize("setting", ["PubkeyAuthentication no", "PreferredAuthentications password,publickey"])
def test_the_configuration_may_put_the_password_first(servers, logs_in, setting):
    server = servers("openssh")
    assert logs_in(server, f"{setting}\nIdentityFile {server.folder}/id", typing := Typing(PASSWORD))
    assert len(typing.asked) == 1


def test_a_server_that_hangs_up_before_the_login_is_unreachable(tmp_path):
    class HangingUp(paramiko.Transport):
        def _send_message(self, message):
            if message.asbytes()[:1] == paramiko.common.cMSG_SERVICE_ACCEPT:
                raise EOFError
            super()._send_message(message)

    def serve():
        transport = HangingUp(listener.accept()[0])
        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(threading.Event(), paramiko.ServerInterface())

    (tmp_path / "config").write_text("UserKnownHostsFile /dev/null")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(UnreachableError):
            output_of("true", f"pi@127.0.0.1:{listener.getsockname()[1]}", tmp_path / "config", Typing(None))
