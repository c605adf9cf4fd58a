"""SSH behaves as `ssh` does for the same user."""

import os
import pty
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import paramiko
import pytest

from edgehaul import AccessDeniedError, Prompts, UnreachableError
from edgehaul.client.ssh import commands
from edgehaul.client.ssh.commands import ask, script_command
from edgehaul.client.ssh.connection import connected
from edgehaul.common.addresses import HostPort
from edgehaul_core.endpoint import ANSWER_MARK
from edgehaul_core.errors import InstallError, TimedOutError, UsageError
from support import tools
from support.board import DEPLOY, deploy, wait_until
from support.machine import keygen
from support.ssh_servers import Typing

ECHO = f"import json, sys; print('\\n{ANSWER_MARK}' + json.dumps({{'arguments': sys.argv[1:]}}))"
NOBODY = Prompts()


def run(machine, script=ECHO, *arguments, prompts=NOBODY, timeout_s=60):
    with connected(machine.name, machine.ssh_config, prompts) as transport:
        return ask(transport, script_command("python3", script.encode(), *arguments), timeout_s, [script.encode()])


def prepend(machine, text):
    machine.ssh_config.write_text(f"{text}\n{machine.ssh_config.read_text()}")


@pytest.mark.parametrize("target", ["a;b", "-oProxyCommand=x", "$(x)@h", "h:0", "h:99999", "a b", ""])
def test_a_target_cannot_smuggle_anything_into_a_proxy_command(target):
    with pytest.raises(UsageError):
        HostPort.parse(target)


def test_arguments_stay_text_and_a_talkative_login_does_no_harm(machines):
    machine = machines()
    machine.profile("echo Welcome; printf 'no newline'")
    arguments = ["a;b", "$(touch x)", "it's", "../x", "two words", ""]
    assert run(machine, ECHO, *arguments) == {"arguments": arguments}
    assert list(machine.home.iterdir()) == []


@pytest.mark.field_report("paramiko/paramiko#448")
def test_a_command_that_floods_both_streams_ends(machines):
    flood = "import sys\nfor _ in range(200): sys.stdout.write('o' * 50000); sys.stderr.write('e' * 50000)\n"
    assert run(machines(), flood + ECHO) == {"arguments": []}


def test_a_command_has_a_deadline_and_its_failure_is_quoted(machines):
    machine = machines()
    with pytest.raises(TimedOutError, match="within 1 s"):
        run(machine, "import time; time.sleep(30)", timeout_s=1)
    with pytest.raises(InstallError, match="status 1: no luck"):
        run(machine, "sys.exit('no luck')")


def test_a_silent_command_completes_and_a_frozen_sshd_is_noticed(machines, monkeypatch):
    monkeypatch.setattr(commands, "SILENCE_S", 3)
    monkeypatch.setattr(commands, "_PING_INTERVAL_S", 0.2)
    machine = machines()
    assert run(machine, f"import time; time.sleep(5); {ECHO}")
    freeze = "import os, psutil, signal; next(p for p in psutil.Process().parents() if 'sshd' in p.name()).suspend()"
    with pytest.raises(UnreachableError, match="went dead"):
        run(machine, freeze)


def test_an_unknown_host_key_is_shown_then_remembered_and_a_changed_one_refused(machines, home):
    machine = machines()
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", machine.folder / "host.pub"], text=True).split()[1]
    machine.known_hosts.write_text("unrelated ssh-ed25519 AAAA")
    add = ("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config, "--transport", "ssh")
    refusal = deploy(*add, expect=1).stderr
    assert fingerprint in refusal and "--accept-host-key" in refusal and list(home.glob("devices/*")) == []
    assert fingerprint in deploy(*add, "--accept-host-key").stderr
    assert machine.ssh("echo known") == "known\n"
    machine.known_hosts.write_text(f"[127.0.0.1]:{machine.port} {machine.key.with_suffix('.pub').read_text()}")
    refusal = deploy("agent", "install", "--device", "pi", "--accept-host-key", expect=1).stderr
    assert "has changed" in refusal and "ssh-keygen -f" in refusal


def test_known_hosts_may_be_hashed_use_patterns_or_revoke(machines):
    machine = machines()
    key = (machine.folder / "host.pub").read_text()
    subprocess.run(["ssh-keygen", "-H", "-f", machine.known_hosts], check=True, capture_output=True)
    assert run(machine)
    machine.known_hosts.write_text(f"# note\n\n[127.0.0.?]:*  {key}")
    assert run(machine)
    for text, cause in ((f"*,!*127.* {key}", "not known"), (f"* {key}@revoked * {key}", "revoked")):
        machine.known_hosts.write_text(text)
        with pytest.raises(AccessDeniedError, match=cause):
            run(machine)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_locked_key_asks_for_its_passphrase_unless_the_ssh_agent_holds_it(machines, tmp_path, kind):
    machine = machines()
    key = keygen(tmp_path / "locked", "open sesame", kind)
    shutil.copy(key.with_suffix(".pub"), machine.folder / "authorized_keys")
    prepend(machine, f"IdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent {machine.folder}/agent")
    for prompts in (NOBODY, Typing("wrong")):
        with pytest.raises(AccessDeniedError, match="needs its passphrase"):
            run(machine, prompts=prompts)
    assert run(machine, prompts=Typing("open sesame"))

    subprocess.run(["ssh-keygen", "-qp", "-P", "open sesame", "-N", "", "-f", shutil.copy(key, tmp_path / "open")])
    with subprocess.Popen([tools.program("ssh-agent"), "-D", "-a", machine.folder / "agent"]) as agent:
        try:
            wait_until((machine.folder / "agent").exists)
            subprocess.run(["ssh-add", tmp_path / "open"], env={"SSH_AUTH_SOCK": f"{machine.folder}/agent"}, check=True)
            assert run(machine, prompts=(silent := Typing(None))) and silent.asked == []
        finally:
            agent.kill()


def test_a_terminal_is_asked_about_the_host_key_and_for_a_password_that_is_never_shown(home, tmp_path):
    """paramiko's server stands in, because it can tell which passwords it was sent."""
    tried = []

    class Server(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            tried.append((username, password))
            return paramiko.AUTH_FAILED

    def serve():
        transport = paramiko.Transport(listener.accept()[0])
        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(server=Server())

    (tmp_path / "config").write_text(f"UserKnownHostsFile {tmp_path}/known\nIdentityAgent none")
    ours, theirs = pty.openpty()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        command = [
            "device",
            "add",
            "pi",
            f"pi@127.0.0.1:{listener.getsockname()[1]}",
            "--ssh-config",
            tmp_path / "config",
        ]
        with subprocess.Popen([*DEPLOY, *command], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True):
            os.close(theirs)
            shown = b""
            for question, answer in ((b"Trust it?", b"y\n"), (b"password: ", b"hunter2\n"), (b"never", b"")):
                with suppress(OSError):
                    while question not in shown:
                        shown += os.read(ours, 4096)
                    os.write(ours, answer)
    os.close(ours)
    assert tried == [("pi", "hunter2")] and b"SHA256:" in shown and b"did not let" in shown and b"hunter2" not in shown


def test_a_proxy_command_carries_the_connection_and_its_failure_is_quoted(machines):
    machine, gate = machines(), machines("gate", jump=True)
    original = machine.ssh_config.read_text()
    prepend(machine, f"Host pi\n ProxyCommand {tools.program('ssh')} -F {gate.ssh_config} -W %h:%p gate")
    assert run(machine)
    machine.ssh_config.write_text(f"ProxyCommand {sys.executable} -c 'exit(\"no route\")'\n{original}")
    with pytest.raises(UnreachableError, match="no route"):
        run(machine)
