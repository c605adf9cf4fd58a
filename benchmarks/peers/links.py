"""A host and a device in network namespaces, with a shaped link, a private sshd and a real agent. It takes root."""

from __future__ import annotations

import ctypes
import fcntl
import filecmp
import json
import multiprocessing
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from peers import pushing

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from support import models, tools
from support.board import DEPLOY, wait_until
from support.machine import Machine

_TIMEOUT_S = 900
_CLONE_NEWNET, _TUNSETIFF, _TUN_WITHOUT_HEADER = 0x40000000, 0x400454CA, 0x1001
_MTU = 9000
_SFTP_FOLDERS = "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh"
SCP, RSYNC = ("scp", "-q"), ("rsync", "-z", "--ignore-times")


@dataclass(frozen=True)
class Link:
    """Without a `rate` (as `tc` spells it), host and device share one loopback."""

    rate: str | None = None
    round_trip_s: float = 0


class Bench:
    """Both ends of one link. `host` runs the functions of `peers.pushing` in the host's namespace."""

    def __init__(self, machine: Machine, near: str, interface: str, host: ProcessPoolExecutor, home: Path) -> None:
        self.machine, self.host = machine, host
        self._near, self._interface, self._home = near, interface, home
        self._credentials = set(home.iterdir())
        self._inbox = machine.folder / "model.onnx"

    def push(self, model: Path, *, transport: str = "direct", compile: bool = False) -> pushing.Timing:
        return self.host.submit(pushing.push, model, transport, compile).result(_TIMEOUT_S)

    def forget(self) -> None:
        """Take the model from the device, and all that pushes have left in the host's home."""
        self.host.submit(pushing.remove).result(_TIMEOUT_S)
        for path in set(self._home.iterdir()) - self._credentials:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def first_push(self, model: Path, transport: str = "direct") -> pushing.Timing:
        """A push to a store that lacks the model, and lacks it again afterwards."""
        before = self.wire_bytes()
        timing = self.push(model, transport=transport)
        if self.wire_bytes() - before < timing.weight_bytes / 2:
            raise RuntimeError(f"the device already had much of {model}")
        self.forget()
        return timing

    def copy(self, tool: tuple[str, ...], model: Path, *, over: Path | None = None) -> float:
        """The seconds that SCP or RSYNC takes. The device has `over` under the same name, or else nothing."""
        if over:
            shutil.copyfile(over, self._inbox)
        config = self.machine.ssh_config
        reach = ("-F", config) if tool is SCP else ("-e", f"ssh -F '{config}'")
        command = [*_inside(self._near), *tool, *reach, model, f"{self.machine.name}:{self._inbox}"]
        start = time.perf_counter()
        # Waiting with a timeout polls, and would round the time up, unless there is a pipe to wait on.
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=_TIMEOUT_S)
        elapsed_s = time.perf_counter() - start
        if not filecmp.cmp(model, self._inbox, shallow=False):
            raise RuntimeError(f"{tool[0]} did not deliver {model}")
        self._inbox.unlink()
        return elapsed_s

    def wire_bytes(self) -> int:
        """What the host's interface has carried so far. Loopback counts each packet in both directions."""
        command = [tools.program("ip"), "-n", self._near, "-json", "-stats", "link", "show", self._interface]
        counters = json.loads(subprocess.check_output(command, timeout=_TIMEOUT_S))[0]["stats64"]
        return counters["tx"]["bytes"] + (0 if self._interface == "lo" else counters["rx"]["bytes"])


@contextmanager
def bench(link: Link) -> Iterator[Bench]:
    """The agent runs, and a tiny push by each transport has made the host's process import what it needs."""
    if os.getuid():
        raise SystemExit("Only root can make the network namespaces that this part needs.")
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="edgehaul-bench-")))
        near, far = undo.enter_context(tools.linked_namespaces())
        interface, address = ("cable", "10.77.0.2") if link.rate else ("lo", "127.0.0.1")
        if link.round_trip_s:
            interface, address = undo.enter_context(_delayed(near, far, link.round_trip_s / 2))
        for side in (near, far) if link.rate else ():
            queue_ms = max(50, round(link.round_trip_s * 1000))
            tools.run_in(
                side, f"tc qdisc add dev {interface} root tbf rate {link.rate} burst 64kb latency {queue_ms}ms"
            )
        machine = Machine(pushing.DEVICE, folder / "ssh_config", namespace=far if link.rate else near, host=address)
        _admit_peers(undo.enter_context(machine))
        home = folder / "home"
        settings = {"EDGEHAUL_HOME": str(home), "EDGEHAUL_DEVICES": str(home / "devices")}
        adding = (
            "device",
            "add",
            machine.name,
            machine.name,
            "--ssh-config",
            machine.ssh_config,
            "--transport",
            "direct",
        )
        command, environment = [*_inside(near), *DEPLOY, *adding], os.environ | settings
        added = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_S)
        if added.returncode:
            raise RuntimeError(added.stderr)
        host = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_host, (near, settings))
        both = Bench(machine, near, interface, undo.enter_context(host), home)
        for transport in ("direct", "ssh"):
            both.push(models.scaling(folder / "tiny.onnx", 2), transport=transport)
            both.forget()
        yield both


def _inside(namespace: str) -> list[str]:
    return [tools.program("ip"), "netns", "exec", namespace]


def _enter(namespace: str) -> None:
    """Move the calling thread, and those that it starts."""
    with Path("/run/netns", namespace).open() as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


def _become_host(namespace: str, settings: dict[str, str]) -> None:
    _enter(namespace)
    os.environ.update(settings)


def _admit_peers(machine: Machine) -> None:
    """scp needs SFTP, and rsync itself, neither of which a test's machine has."""
    (machine.bin / "rsync").symlink_to(tools.program("rsync"))
    server = shutil.which("sftp-server", path=_SFTP_FOLDERS) or tools.program("sftp-server")
    with (machine.folder / "sshd_config").open("a") as config:
        config.write(f"Subsystem sftp {server}\n")
    machine.sshd.send_signal(signal.SIGHUP)
    wait_until(lambda: (machine.folder / "sshd.log").read_text().count("listening") > 1)


@contextmanager
def _delayed(near: str, far: str, delay_s: float) -> Iterator[tuple[str, str]]:
    """A second link, for kernels without netem. Yields its interface's name and the device's address."""

    def open_tun(namespace: str) -> int:
        _enter(namespace)
        tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH", b"distant", _TUN_WITHOUT_HEADER))
        return tun

    with ExitStack() as undo:
        thread, ends, stop = undo.enter_context(ThreadPoolExecutor(1)), [], threading.Event()
        for number, side in enumerate((near, far), 1):
            ends.append(thread.submit(open_tun, side).result())
            undo.callback(os.close, ends[-1])
            tools.run_in(side, f"ip addr add 10.78.0.{number}/24 dev distant")
            tools.run_in(side, f"ip link set distant mtu {_MTU} txqueuelen 5000 up")
        undo.callback(thread.submit(_relay, ends, delay_s, stop).result)
        undo.callback(stop.set)
        yield "distant", "10.78.0.2"


def _relay(ends: list[int], delay_s: float, stop: threading.Event) -> None:
    other = dict(zip(ends, reversed(ends), strict=True))
    held: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        wait_s = max(held[0][0] - time.monotonic(), 0) if held else delay_s
        for end in select.select(ends, [], [], wait_s)[0]:
            with suppress(BlockingIOError):
                held.append((time.monotonic() + delay_s, other[end], os.read(end, _MTU)))
        while held and held[0][0] <= time.monotonic():
            os.write(*held.popleft()[1:])
