"""Real agents follow a real registry and write to a real Prometheus: `python benchmarks/followers.py [--devices N]`.

They take a first release, a share of them one staged with `--percent 20`, and the rest once it is promoted. After each
step the agents, Prometheus and the dashboard must agree on who runs what, or the exit code is 1. Relays in front of
both servers count what the devices send and get: HTTP with its headers, but no TCP or TLS.
"""

from __future__ import annotations

import argparse
import hashlib
import math
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import requests

import edgehaul

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import models
from support.board import DEPLOY, stop_agents
from support.prometheus import Prometheus
from support.registry import Registry

PERCENT = 20
PATIENCE_S = 600
REPOSITORY = "models/net:stable"
KINDS = {
    "poll": rb"HEAD \S+/manifests/",
    "manifest": rb"GET \S+/manifests/",
    "blob": rb"GET \S+/blobs/",
    "write": rb"POST /api/v1/write ",
    "other": rb"[A-Z]+ /\S* HTTP/1\.1\r\n",
}
Running = dict[str, tuple[int, str]]
"""The version and the digest that each device serves."""


class Relay(ThreadingTCPServer):
    """Passes connections on to `target`, and counts requests and bytes by the kind of request."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), Passing)
        self.target = ("127.0.0.1", int(target.rpartition(":")[2]))
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.lock, self.counts = threading.Lock(), Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def tally(self) -> Counter:
        with self.lock:
            return self.counts.copy()


class Passing(BaseRequestHandler):
    def handle(self) -> None:
        relay, device, kind = self.server, self.request, "other"
        with suppress(OSError), socket.create_connection(relay.target) as server:
            with relay.lock:
                relay.counts["connections"] += 1
            while data := (source := select.select([device, server], [], [])[0][0]).recv(1 << 16):
                started = source is device and next((k for k, start in KINDS.items() if re.match(start, data)), None)
                kind = started or kind
                with relay.lock:
                    relay.counts[kind, "requests"] += bool(started)
                    relay.counts[kind, "sent" if source is device else "received"] += len(data)
                (server if source is device else device).sendall(data)


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"failed: {otherwise}")


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        require(time.monotonic() < deadline, f"no sign within {PATIENCE_S} s that {what}")
        time.sleep(0.5)


def deploy(*words: object) -> str:
    done = subprocess.run([*DEPLOY, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE_S)
    require(done.returncode == 0, f"deploy {words[0]}:\n{done.stdout}{done.stderr}")
    return done.stdout


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def likely_shares(count: int) -> range:
    """How many of `count` a fair draw of PERCENT reaches, but for one time in a thousand at either end."""
    chance = PERCENT / 100
    odds = [math.comb(count, n) * chance**n * (1 - chance) ** (count - n) for n in range(count + 1)]
    likely = [n for n in range(count + 1) if min(sum(odds[: n + 1]), sum(odds[n:])) > 0.001]
    return range(likely[0], likely[-1] + 1)


@contextmanager
def dashboard(prometheus: Prometheus, home: Path) -> Iterator[str]:
    """On a host that has no device file, and so can reach no device."""
    command = [*DEPLOY, "dashboard", "--prometheus", prometheus.url, "--port", "0", "--interval", "3"]
    environment = {**os.environ, "EDGEHAUL_HOME": str(home), "EDGEHAUL_DEVICES": str(home / "devices")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


class Fleet:
    """The agents are asked only to judge them. Nothing here moves a release."""

    def __init__(self, devices: list[edgehaul.Device], prometheus: Prometheus, dashboard_url: str) -> None:
        self.devices, self._prometheus, self._dashboard_url = devices, prometheus, dashboard_url

    def running(self) -> Running:
        found = ((device.name, model) for device in self.devices for model in device.models())
        return {name: (model.version, model.digest) for name, model in found if model.state == "serving"}

    def wait_for_all(self, what: str, condition: Callable[[edgehaul.Device], object]) -> None:
        for device in self.devices:
            wait_for(f"{device.name} {what}", lambda device=device: condition(device))

    def converge(self, digest: str) -> None:
        self.wait_for_all("serves", lambda d: [(m.digest, m.state) for m in d.models()] == [(digest, "serving")])

    def edition(self) -> int:
        return max(device.following()[0].edition for device in self.devices)

    def settle(self, after_edition: int) -> None:
        """Until each has seen a later edition, done what it will about it, and polled again."""
        self.wait_for_all("sees the new edition", lambda d: d.following()[0].edition > after_edition)
        now = time.time()
        self.wait_for_all("rests", lambda d: (f := d.following()[0]).state == "current" and f.last_contact_unix_s > now)

    def in_prometheus(self) -> list[tuple[str, tuple[int, str]]]:
        serving = (
            'edgehaul_model_info{check="passed"} and on (device, version) edgehaul_model_state{state="serving"}==1'
        )
        found = (one["metric"] for one in self._prometheus.query(serving))
        return sorted((labels["device"], (int(labels["version"]), labels["digest"])) for labels in found)

    def on_the_page(self) -> Running:
        row = r'(?s)<tr data-key="([^"]+)">.*?"Version">v(\d+)<.*?<code title="(\w+)"'
        pages = range(1, len(self.devices) // 200 + 2)
        text = "".join(requests.get(f"{self._dashboard_url}models/net?page={n}", timeout=60).text for n in pages)
        return {name: (int(version), digest) for name, version, digest in re.findall(row, text)}

    def shown(self, label: str, started: float) -> Running:
        taken_s, running = time.monotonic() - started, self.running()
        require(len(running) == len(self.devices), f"only {len(running)} devices serve")
        wait_for("Prometheus shows the versions", lambda: self.in_prometheus() == sorted(running.items()))
        wait_for("the dashboard shows the versions", lambda: self.on_the_page() == running)
        files = ", ".join(f"{n} on {d[:8]}" for d, n in Counter(digest for _, digest in running.values()).items())
        shown_s = time.monotonic() - started
        print(f"{label:16} {taken_s:6.1f} s, on the dashboard after {shown_s:.1f} s: {files}", flush=True)
        return running


def print_cost(label: str, tally: Counter, kinds: tuple[str, ...], times: int) -> None:
    asked, sent, received = (sum(tally[k, what] for k in kinds) / times for what in ("requests", "sent", "received"))
    print(f"{label:28} {asked:5.1f} requests, {sent:9,.0f} bytes sent, {received:11,.0f} received")


def measure(folder: Path, options: argparse.Namespace, undo: ExitStack) -> None:
    count, home = options.devices, folder / "home"
    os.environ.update(EDGEHAUL_HOME=str(home), EDGEHAUL_DEVICES=str(home / "devices"), DOCKER_CONFIG=str(folder))
    (home / "devices").mkdir(parents=True)
    registry = undo.enter_context(Registry(folder / "registry"))
    prometheus = undo.enter_context(Prometheus(folder / "prometheus"))
    pulls, writes = undo.enter_context(Relay(registry.host)), undo.enter_context(Relay(prometheus.address))
    undo.callback(stop_agents, home)
    names = [f"edge-{number:03}" for number in range(count)]
    keys = f'metrics_url = "http://{writes.address}/api/v1/write"\nmetrics_interval_s = {options.interval}\n'
    for name in names:
        (home / f"devices/{name}.toml").write_text(f'groups = ["line-a"]\n{keys}')
    devices = [undo.enter_context(edgehaul.connect(name)) for name in names]
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        list(pool.map(lambda d: d.follow(f"oci://{pulls.address}/{REPOSITORY}", interval_s=options.interval), devices))
    fleet = Fleet(devices, prometheus, undo.enter_context(dashboard(prometheus, folder / "desk")))
    old, new = (models.heavy(folder / f"{seed}/net.onnx", options.model_bytes, seed) for seed in (1, 2))
    tag = registry.address(REPOSITORY)
    print(f"{count} devices poll and write every {options.interval} s; the model has {new.stat().st_size:,} bytes")

    deploy("publish", old, tag)
    started = time.monotonic()
    fleet.converge(digest_of(old))
    fleet.shown("first release", started)

    before = pulls.tally(), writes.tally()
    time.sleep(4 * options.interval)
    idle, written = pulls.tally() - before[0], writes.tally() - before[1]
    require(not any(idle[kind, "requests"] for kind in KINDS if kind != "poll"), f"idle devices fetch: {idle}")
    series = len(prometheus.query('{__name__=~"edgehaul_.+"}')) / count
    stored = prometheus.query(f'{{__name__=~"edgehaul_.+"}}[{4 * options.interval}s]')
    rounds = sum(len(one["values"]) for one in stored if one["metric"]["__name__"] == "edgehaul_up")
    samples = sum(len(one["values"]) for one in stored) / rounds

    edition, before_staging = fleet.edition(), pulls.tally()
    deploy("publish", new, tag, "--percent", PERCENT)
    started = time.monotonic()
    fleet.settle(edition)
    staged = Counter(digest for _, digest in fleet.shown(f"--percent {PERCENT}", started).values())
    reached, likely = staged[digest_of(new)], likely_shares(count)
    require(reached in likely, f"--percent {PERCENT} reached {reached} of {count}, not {likely[0]} to {likely[-1]}")
    require(staged[digest_of(old)] == count - reached, f"the others left the old release: {staged}")

    edition = fleet.edition()
    deploy("promote", tag)
    started = time.monotonic()
    fleet.converge(digest_of(new))
    versions = {version for version, _ in fleet.shown("promote", started).values()}
    require(versions == {2}, f"each device should be at its second release, not {versions}")
    fleet.settle(edition)
    update = pulls.tally() - before_staging

    print(f"--percent {PERCENT} reached {reached} of {count}; load {os.getloadavg()[0]:.1f}\nFor one device:")
    print_cost("an idle poll", idle, ("poll",), idle["poll", "requests"])
    print_cost("an update, staged, promoted", update, ("manifest", "blob", "other"), count)
    print_cost("a write of metrics", written, ("write",), written["write", "requests"])
    print(f"{series:.1f} series, {samples:.1f} samples a write")
    print(f"{idle['connections'] / idle['poll', 'requests']:.2f} new connections a poll,", end=" ")
    print(f"{written['connections'] / written['write', 'requests']:.2f} a write")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=50)
    parser.add_argument("--interval", type=int, default=5, help="seconds between polls, and between writes")
    parser.add_argument("--model-bytes", type=int, default=10**6)
    options = parser.parse_args()
    if min(options.devices, options.interval) < 1 or options.model_bytes < 16:
        parser.error("--devices and --interval are at least 1, and --model-bytes at least 16")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as undo:
        measure(Path(folder), options, undo)


if __name__ == "__main__":
    main()
