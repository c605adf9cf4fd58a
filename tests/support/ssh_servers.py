"""OpenSSH, Dropbear and a server on Go's SSH library, on loopback, with accounts of their own."""

import os
import shutil
import subprocess
import tempfile
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from edgehaul import Prompts
from edgehaul.client.ssh.connection import connected
from support import tools
from support.board import wait_until
from support.machine import free_port, keygen

PASSWORD = "hunter2"
_GO_LIBRARIES = Path("/usr/share/gocode")


class Typing(Prompts):
    def __init__(self, secret):
        super().__init__(accept_host_key=True)
        self.asked, self._secret = [], secret

    def secret(self, question):
        self.asked.append(question)
        return self._secret


@dataclass(frozen=True)
class Server:
    """`folder` holds its key `host`, a key `id` that it lets in, and an authority `ca` whose users it lets in."""

    folder: Path
    port: int

    @property
    def host_key(self):
        return (self.folder / "host.pub").read_text()

    def authorize(self, key):
        with (self.folder / "authorized_keys").open("a") as listed:
            listed.write(Path(f"{key}.pub").read_text())


def certify(authority, key, *options):
    subprocess.run([tools.program("ssh-keygen"), "-qs", authority, "-I", "test", *options, f"{key}.pub"], check=True)
    return Path(f"{key}-cert.pub")


def output_of(command, target, config, prompts=None):
    """Run a command through Edgehaul's connection."""
    with connected(target, config, prompts or Prompts()) as transport:
        channel = transport.open_session()
        channel.settimeout(60)
        channel.exec_command(command)
        return channel.makefile().read().decode().strip()


def openssh_output_of(command, target, config):
    """Run a command through `ssh`. Returns None if that fails."""
    arguments = [tools.program("ssh"), "-F", config, f"ssh://{target}", command]
    done = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    return done.stdout.strip() if done.returncode == 0 else None


@contextmanager
def ssh_server(kind, settings=""):
    """`settings` are lines of sshd_config, or the method by which Go's server takes a password."""
    with tempfile.TemporaryDirectory(prefix="edgehaul-sshd-") as name:
        (folder := Path(name, ".ssh")).mkdir(mode=0o700)
        server, log = Server(folder, free_port()), folder / "log"
        keygen(folder / "host"), keygen(folder / "ca"), server.authorize(keygen(folder / "id"))
        (folder / "authorized_keys").chmod(0o600)
        command, ready = {"openssh": _openssh, "dropbear": _dropbear, "go": _go}[kind](server, settings)
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=_accounts(folder)) as process:
            try:
                wait_until(lambda: process.poll() is not None or ready in log.read_text())
                assert process.poll() is None, log.read_text()
                yield server
            finally:
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        with suppress(psutil.NoSuchProcess):
                            child.kill()
                process.kill()


@contextmanager
def ssh_agent(*keys):
    """Yields the socket of an agent that holds the keys, and any certificates beside them."""
    with tempfile.TemporaryDirectory(prefix="edgehaul-agent-") as folder:
        path = Path(folder, "agent")
        with subprocess.Popen([tools.program("ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
            try:
                adding = [tools.program("ssh-add"), "-q", *keys]
                wait_until(lambda: subprocess.run(adding, env={"SSH_AUTH_SOCK": path}).returncode == 0)
                yield path
            finally:
                agent.kill()


def _accounts(folder):
    """The users `pi` and `me` are whoever runs the tests, with a password that the system knows nothing of."""
    hashed = subprocess.check_output([tools.program("openssl"), "passwd", "-6", PASSWORD], text=True).strip()
    users = [f"{user}:{hashed}:{os.getuid()}:{os.getgid()}::{folder.parent}:/bin/sh\n" for user in ("pi", "me")]
    (folder / "passwd").write_text("".join(users) + "sshd:*:65534:65534::/run/sshd:/bin/false\n")
    (folder / "group").write_text(f"pi:x:{os.getgid()}:\n")
    (folder / "shadow").write_text("".join(f"{user}:{hashed}:::::::\n" for user in ("pi", "me")))
    files = {f"NSS_WRAPPER_{kind.upper()}": folder / kind for kind in ("passwd", "group", "shadow")}
    return {"LD_PRELOAD": "libnss_wrapper.so", "PATH": os.defpath, **files}


def _openssh(server, settings):
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder = server.folder
    (folder / "sshd_config").write_text(
        f"{settings}\nListenAddress 127.0.0.1:{server.port}\nHostKey {folder}/host\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nPermitUserRC no\nMaxStartups 100\n"
        f"TrustedUserCAKeys {folder}/ca.pub\nKbdInteractiveAuthentication no\n"
        # ssh would otherwise pick a key exchange that takes longer than the rest of a test.
        "KexAlgorithms -sntrup*\n"
    )
    return [tools.program("sshd"), "-De", "-f", folder / "sshd_config"], "listening"


def _dropbear(server, _):
    key = server.folder / "dropbear_key"
    converting = [tools.program("dropbearconvert"), "openssh", "dropbear", server.folder / "host", key]
    subprocess.run(converting, check=True, capture_output=True)
    options = ["-FE", "-r", key, "-p", f"127.0.0.1:{server.port}", "-P", server.folder / "pid"]
    return [tools.program("dropbear"), *options], "Not backgrounding"


def _go(server, method):
    source, go = Path(__file__).with_name("ssh_server.go"), tools.program("go")
    if not (_GO_LIBRARIES / "src/golang.org/x/crypto/ssh").is_dir():
        tools.lacking("golang-golang-x-crypto-dev is not installed")

    def build(folder):
        folder.mkdir()
        offline = {"GO111MODULE": "off", "GOPATH": _GO_LIBRARIES, "GOCACHE": folder / "cache", "PATH": os.defpath}
        subprocess.run([go, "build", "-o", folder / "server", source], env=offline, check=True)
        shutil.rmtree(folder / "cache")

    program = tools.built(f"go-ssh-{zlib.crc32(source.read_bytes()):x}", build) / "server"
    return [program, f"127.0.0.1:{server.port}", server.folder, PASSWORD, method or "password"], "listening"
