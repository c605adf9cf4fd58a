"""What `deploy status` costs on a fleet of real agents: `python benchmarks/fleet_status.py [--devices N]`.

The agents run on this machine, with no model, and take up to 5 GB of memory for 100. The command is timed as a
process, from its start to its end. The exit code is 1 if, with a tenth of the agents frozen, it needs more than one
time-out plus 2 s, or if its time grows faster than the number of devices from a tenth of them to all.
"""

from __future__ import annotations

import argparse
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from edgehaul.client.agent import HELLO_TIMEOUT_S
from edgehaul.state.home import Home
from edgehaul_agent import control
from edgehaul_core.endpoint import running_pid

ALLOWED_S = HELLO_TIMEOUT_S + 2
REPEATS = 3


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float


def status(home: Home, *words: str, answering: int, dead: int = 0) -> Cost:
    environment = {**os.environ, "EDGEHAUL_HOME": str(home.root), "EDGEHAUL_DEVICES": str(home.devices)}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "edgehaul", "status", *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    wall_s, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    states = Counter(line.split()[1] for line in done.stdout.splitlines() if line.startswith("edge-"))
    if (states["healthy"] + states["degraded"], states["unreachable"]) != (answering, dead):
        sys.exit(f"expected {answering} answers and {dead} dead devices:\n{done.stdout}{done.stderr}")
    return Cost(wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def shown(label: str, costs: list[Cost]) -> Cost:
    cost = Cost(statistics.median(c.wall_s for c in costs), statistics.median(c.cpu_s for c in costs))
    print(f"{label:44} {cost.wall_s:5.2f} s, {cost.cpu_s:5.2f} s of CPU, load {os.getloadavg()[0]:.1f}", flush=True)
    return cost


def with_frozen(home: Home, frozen: list[Path], count: int) -> Cost:
    with ExitStack() as thaw:
        for pid in filter(None, map(running_pid, frozen)):
            os.kill(pid, signal.SIGSTOP)
            thaw.callback(os.kill, pid, signal.SIGCONT)
        return status(home, answering=count - len(frozen), dead=len(frozen))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100)
    count = parser.parse_args().devices
    if count < 10:
        parser.error("--devices is at least 10")
    tenth = count // 10
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        home = Home(Path(folder), Path(folder, "devices"))
        home.devices.mkdir()
        stores = [home.store_of(f"edge-{number:03}") for number in range(count)]
        for number, store in enumerate(stores):
            (home.devices / f"{store.name}.toml").write_text('groups = ["few"]' if number < tenth else "")
        try:
            list(pool.map(control.start, stores))
            frozen = stores[9::10]
            label = f"{count} devices, {len(frozen)} frozen"
            # An agent looks for its sensors when it is first asked, and here all do so on the same cores.
            cold = shown(f"{label}, never asked before", [with_frozen(home, frozen, count)])
            few = shown(f"{tenth} devices", [status(home, "--group", "few", answering=tenth) for _ in range(REPEATS)])
            many = shown(f"{count} devices", [status(home, answering=count) for _ in range(REPEATS)])
            warm = shown(label, [with_frozen(home, frozen, count)])
        finally:
            list(pool.map(control.stop, stores))
    growth = max(many.wall_s / few.wall_s, many.cpu_s / few.cpu_s)
    print(f"{count / tenth:g} times the devices cost {growth:.1f} times as much; {ALLOWED_S:g} s are allowed")
    return int(max(cold.wall_s, warm.wall_s) > ALLOWED_S or growth > count / tenth)


if __name__ == "__main__":
    sys.exit(main())
