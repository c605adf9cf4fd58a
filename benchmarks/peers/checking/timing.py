"""What the check costs: a whole push and a worker's restart, beside the release whose check had one sample."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from peers.checking.models import ROOT, RealModel
from peers.rounds import Row, interleave

BASELINE, ROUNDS = "4577f09", 9
_RESTART = """
import os, signal, time, edgehaul
with edgehaul.connect("local") as device:
    (model,) = device.models()
    os.kill(model.worker_pid, signal.SIGKILL)
    start = time.perf_counter()
    while device.models()[0].worker_pid in (None, model.worker_pid):
        time.sleep(0.005)
    print(time.perf_counter() - start)
"""


class Installation:
    """One version of the code, with a home and an agent of its own."""

    def __init__(self, code: Path, home: Path) -> None:
        self._home = home
        paths = f"{code / 'host'}{os.pathsep}{code / 'agent'}"
        self._environment = {
            **os.environ,
            "PYTHONPATH": paths,
            "EDGEHAUL_HOME": str(home),
            "EDGEHAUL_DEVICES": str(home),
        }
        subprocess.run([sys.executable, "-m", "compileall", "-q", code / "host", code / "agent"], check=True)

    def python(self, *arguments: object) -> str:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=self._environment, check=True, capture_output=True, text=True).stdout

    def deploy(self, *arguments: object) -> dict:
        return json.loads(self.python("-m", "edgehaul", *arguments, "--device", "local", "--json"))["devices"][0]

    def push_and_restart_s(self, model: Path) -> tuple[float, float]:
        """The agent runs already. It does not hold the model, and the host has not compiled it."""
        self.deploy("list")
        shutil.rmtree(self._home / "compiled", ignore_errors=True)
        start = time.perf_counter()
        if (check := self.deploy("push", model, "--name", "model")["check"]) != "passed":
            raise RuntimeError(f"the check of {model} was {check}")
        push_s, restart_s = time.perf_counter() - start, float(self.python("-c", _RESTART))
        self.deploy("remove", "model", "--yes")
        return push_s, restart_s


@contextmanager
def _installed(code: Path, home: Path) -> Iterator[Installation]:
    installation = Installation(code, home)
    try:
        yield installation
    finally:
        installation.deploy("agent", "stop")


def measure(models: list[RealModel], folder: Path) -> list[Row]:
    archive, old = folder / "baseline.tar", folder / "baseline"
    subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, BASELINE, "host", "agent"], check=True)
    shutil.unpack_archive(archive, old)
    rows = []
    with _installed(ROOT, folder / "ours") as ours, _installed(old, folder / "theirs") as theirs:
        for model in models:
            sides = {"ours": ours, "theirs": theirs}
            times = interleave(
                {name: partial(side.push_and_restart_s, model.path) for name, side in sides.items()}, ROUNDS
            )
            for index, (work, at_most) in enumerate([("a whole push", 1.5), ("a worker's restart", 1.2)]):
                mine, other = ([pair[index] for pair in times[name]] for name in sides)
                rows.append(Row.compared(f"{work} of {model.name}", BASELINE, mine, other, unit="s", at_most=at_most))
    return rows
