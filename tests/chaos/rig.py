"""A device to harm: a real agent on a small disk, hosts behind a relay, and callers that never stop inferring."""

import os
import random
import resource
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import psutil

import edgehaul
import edgehaul_client
from chaos import callers, releases
from chaos.relay import Relay
from edgehaul import EdgehaulError
from edgehaul.client.certificate_renewal import certified
from edgehaul.client.pki.authority import Authority
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from edgehaul_core.endpoint import socket_path
from edgehaul_core.messages import Network
from support.board import Board

KEEP_RELEASES = 3
_DISK_BYTES = 160 * 2**20
_IN_AGENT = """
hooks.pause_at_steps({folder!r})
hooks.hold_probations({folder!r})
power.watch_syncs({folder!r} + '/synced')
from edgehaul_agent.worker import standby
standby.WAIT_S = 1  # The search for leaks waits for it to leave.
"""
_IN_WORKER = "hooks.starve({folder!r})"


class Rig(ExitStack):
    """`board` is the harness's own view, by the agent's socket. `host` goes through `relay`, under mutual TLS.

    `sabotage` is code for the agent that breaks it on purpose.
    """

    def __init__(self, home, monkeypatch, seed, sabotage=""):
        super().__init__()
        self.random = random.Random(seed)
        self.folder = home / "chaos"
        self.folder.mkdir()
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
        monkeypatch.setenv("TMPDIR", str(self.folder))
        self._http_address = f"127.0.0.1:{_quiet_port()}"
        file = f'keep_releases = {KEEP_RELEASES}\nhttp_address = "{self._http_address}"'
        self.board = Board(home, "board", monkeypatch, file)
        self.store = self.board.store
        importing = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); from chaos import hooks, power\n"
        self.board.inject("agent", f"{importing}{_IN_AGENT.format(folder=str(self.folder))}\n{sabotage}")
        self.board.inject("worker", importing + _IN_WORKER.format(folder=str(self.folder)))
        self.models = [releases.make(self.folder, number) for number in range(KEEP_RELEASES + 5)]
        self.wrong = releases.make(self.folder, len(self.models), good=False)
        self.fragile = releases.make(self.folder, len(self.models) + 1, fragile=True)
        self.answers, self.refusals = [[] for _ in callers.PATHS], []
        self._home = home

    def start(self):
        self.has_own_disk = self._mount()
        self.callback(control.stop, self.store)
        self.enter_context(self.board)
        self.pool = self.enter_context(ThreadPoolExecutor(len(callers.PATHS) + 8))
        self._port = _quiet_port()
        self.relay = self.enter_context(Relay(self._port))
        self.callback(self.relay.flowing.set)
        self.callback(self.relay.release)
        self.callback((self.folder / "paused").unlink, missing_ok=True)
        self.callback((self.folder / "probation lasts").unlink, missing_ok=True)
        file = f'address = "127.0.0.1:{self.relay.port}"\nkeep_releases = {KEEP_RELEASES}'
        (self._home / "devices/far.toml").write_text(file)
        self.start_agent()
        self.open_port()
        self.host = self.enter_context(edgehaul.connect("far"))

    def open_port(self):
        """As `deploy access renew` does over SSH."""
        client, network = self.board._client, Network(f"127.0.0.1:{self._port}", http_address=self._http_address)
        client.set_network(certified(client, "far", Authority(Home.from_environment()), network))

    def start_callers(self):
        """Each has inputs of its own, so an answer that went to the wrong caller is noticed."""
        config = replace(Inventory(self._home / "devices").get("far"), address=f"127.0.0.1:{self._port}")
        remote = self.enter_context(edgehaul.Device(config, Home.from_environment()))
        direct = self.enter_context(edgehaul_client.connect(str(socket_path(self.store))))
        done = threading.Event()

        def infer(caller, run):
            while not done.wait(0.05):
                started_s = time.monotonic()
                try:
                    self.answers[caller].append((started_s, *run(releases.INPUTS[caller])))
                except (EdgehaulError, edgehaul_client.Error, callers.HttpFailure) as error:
                    self.refusals.append((started_s, error))

        for caller, path in enumerate(callers.PATHS):
            if path == "http":
                run = callers.over_http(self.enter_context(closing(HTTPConnection(self._http_address, timeout=60))))
            else:
                run = callers.by_run(direct if path == "direct" else remote)
            self.callback(self.pool.submit(infer, caller, run).result)
        self.callback(done.set)

    def start_agent(self):
        control.start(self.store)

    def kill_agent(self):
        self.orphans = self.board.agent.children()
        self.board.kill_agent()

    orphans = ()
    """The workers of the agent that was killed last."""

    def host_processes(self):
        """The commands that are running now: each is a fork of one of this process's `warm_cli` servers."""
        found = []
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if any(word.endswith("warm_cli.py") for word in child.cmdline()):
                    found += child.children()
        return found

    @contextmanager
    def full_disk(self, room_bytes):
        """Without a disk of its own, a limit on file size fails the same writes. It must leave shared memory room."""
        if not self.has_own_disk:
            agent, unlimited = self.board.agent, resource.RLIM_INFINITY
            agent.rlimit(resource.RLIMIT_FSIZE, (room_bytes + 2**20, unlimited))
            try:
                yield
            finally:
                agent.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
            return
        disk = self.store.parent
        _run("mount", "-o", f"remount,size={psutil.disk_usage(disk).used + 8 * 2**20}", disk)
        try:
            with (disk / "ballast").open("wb", buffering=0) as ballast:
                with suppress(OSError):
                    while ballast.write(bytes(2**20)):
                        pass
                ballast.truncate(max(ballast.tell() - room_bytes, 0))
            yield
        finally:
            (disk / "ballast").unlink()
            _run("mount", "-o", f"remount,size={_DISK_BYTES}", disk)

    def _mount(self):
        disk = self.store.parent
        disk.mkdir()
        if os.getuid():
            return False
        try:
            _run("mount", "-t", "tmpfs", "-o", f"size={_DISK_BYTES}", "chaos", disk)
        except subprocess.CalledProcessError:  # Root in a container may lack the right.
            return False
        self.callback(_run, "umount", "--lazy", disk)
        return True


def _run(*command):
    subprocess.run(command, check=True, timeout=60)


def _quiet_port():
    """Below the range that outgoing connections draw from, so that it is still free when the agent restarts."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(20000, 30000))) as probe:
            return probe.getsockname()[1]
