"""A machine behind its own sshd, with its own home folder, no SFTP and no forwarding."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

import edgehaul
from edgehaul.install.membership import add_device
from edgehaul.state.home import Home
from edgehaul.state.inventory.device_file import config_from
from edgehaul_core.endpoint import running_pid, socket_path
from support import tools
from support.board import wait_until

STRANGER = 54321
_TOOLS = ("sh", "cat", "head", "tar", "gzip", "sleep", "touch", "mkdir", "rm", "env", "tee", "grep")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def keygen(path, passphrase="", kind="ed25519"):
    subprocess.run([tools.program("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


class Machine:
    """Adds a Host block to `ssh_config`. Its PATH holds `python` and a few tools, so no real service is touched.

    `bare` gives commands no network and, when the tests run as root, no root either. `namespace` and `host`
    put sshd in a network namespace.
    """

    def __init__(
        self, name, ssh_config, *, python=sys.executable, bare=False, namespace=None, host="127.0.0.1", jump=False
    ):
        self.name, self.ssh_config, self.host, self.port = name, ssh_config, host, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="edgehaul-machine-"))
        self.home, self.bin = self.folder / "a home", self.folder / "bin"
        self.root = self.home / ".edgehaul"
        self.known_hosts, self.key = self.folder / "known_hosts", self.folder / "id"
        self._python, self._bare, self._namespace, self._jump = python, bare, namespace, jump
        self._stranger = bare and os.getuid() == 0

    def __enter__(self):
        sshd = tools.program("sshd")
        self.home.mkdir()
        self.bin.mkdir()
        for tool in _TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.script("python3", f'exec {shlex.quote(str(self._python))} "$@"')
        self.profile("")
        isolate = f"{tools.program('unshare')} -cn " * self._bare
        self.script(
            "login",
            f'export HOME="{self.home}" PATH={self.bin} ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1\n'
            f'cd\n. {self.folder}/profile\nexec {isolate}sh -c "$SSH_ORIGINAL_COMMAND"',
        )
        host_key = keygen(self.folder / "host")
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {host_key.with_suffix('.pub').read_text()}")
        shutil.copy(keygen(self.key).with_suffix(".pub"), self.folder / "authorized_keys")
        (self.folder / "sshd_config").write_text(
            f"ListenAddress {self.host}:{self.port}\nHostKey {host_key}\nPidFile none\nStrictModes no\nUsePAM no\n"
            f"AuthorizedKeysFile {self.folder}/authorized_keys\nPasswordAuthentication no\nPermitUserRC no\n"
            f"KbdInteractiveAuthentication no\nSetEnv HOME={self.folder}\nForceCommand {self.bin}/login\n"
            f"DisableForwarding {'no' if self._jump else 'yes'}\n"
        )
        with self.ssh_config.open("a") as config:
            config.write(
                f"Host {self.name}\n  HostName {self.host}\n  Port {self.port}\n  IdentityFile {self.key}\n"
                f"  UserKnownHostsFile {self.known_hosts}\n  IdentityAgent none\n" + "  User pi\n" * self._stranger
            )
        log = self.folder / "sshd.log"
        self.sshd = subprocess.Popen([*self._wrapper(), sshd, "-D", "-E", log, "-f", self.folder / "sshd_config"])
        wait_until(lambda: self.sshd.poll() is not None or (log.exists() and "listening" in log.read_text()))
        assert self.sshd.poll() is None, log.read_text()
        return self

    def __exit__(self, *_):
        agent = running_pid(self.root / "store")
        with suppress(psutil.NoSuchProcess):
            sshd = psutil.Process(self.sshd.pid)
            for process in [*sshd.children(recursive=True), sshd, *([psutil.Process(agent)] if agent else [])]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.sshd.wait()
        for suffix in (".sock", ".client"):
            socket_path(self.root / "store").with_suffix(suffix).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def script(self, name, text):
        """Put a program on the machine's PATH."""
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def profile(self, text):
        """What each login runs first."""
        (self.folder / "profile").write_text(text)

    def inject(self, role, code):
        """Like `Board.inject`."""
        faults = shutil.copytree(Path(__file__).with_name("faults"), self.folder / "faults", dirs_exist_ok=True)
        (faults / f"{role}.py").write_text(code)
        self.profile(f"export PYTHONPATH={faults} EDGEHAUL_TEST_FAULTS={faults}")

    def add(self, name=None, prompts=None, **keys):
        """Add it to the inventory and install the agent. A direct port, if any, is on loopback."""
        if keys.setdefault("transport", "ssh") != "ssh":
            keys.setdefault("address", f"{self.host}:{free_port()}")
        keys = {"ssh": self.name, "ssh_config": str(self.ssh_config), **keys}
        config = config_from(name or self.name, keys, self.folder)
        self.added = add_device(Home.from_environment(), config, prompts or edgehaul.Prompts(), lambda progress: None)
        return edgehaul.connect(config.name)

    def ssh(self, command, **options):
        arguments = [tools.program("ssh"), "-F", self.ssh_config, self.name, command]
        return subprocess.run(arguments, capture_output=True, check=True, timeout=600, **options).stdout.decode()

    @property
    def agent(self):
        return psutil.Process(running_pid(self.root / "store"))

    def open_ports(self):
        return sorted(c.laddr.port for c in self.agent.net_connections("tcp") if c.status == psutil.CONN_LISTEN)

    def _wrapper(self):
        entering = [tools.program("ip"), "netns", "exec", self._namespace] if self._namespace else []
        if not self._stranger:
            if os.getuid() == 0:
                Path("/run/sshd").mkdir(exist_ok=True)
            return entering
        (self.folder / "passwd").write_text(f"pi:x:{STRANGER}:{STRANGER}::{self.folder}:/bin/sh\n")
        (self.folder / "group").write_text(f"pi:x:{STRANGER}:\n")
        for path in (self.folder, self.home, self.folder / "host"):
            os.chown(path, STRANGER, STRANGER)
        users = [f"NSS_WRAPPER_{kind.upper()}={self.folder}/{kind}" for kind in ("passwd", "group")]
        return [*entering, *as_stranger(), "env", "-i", "LD_PRELOAD=libnss_wrapper.so", *users]


def as_stranger():
    return [tools.program("setpriv"), f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"]
