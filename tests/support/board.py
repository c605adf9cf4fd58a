"""A real agent, and the ways in which a test may harm it."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from edgehaul import Device
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from edgehaul_core.endpoint import running_pid, socket_path
from support import warm_cli
from support.models import X


class Board(Device):
    def __init__(self, home, name, monkeypatch, config=""):
        (home / "devices" / f"{name}.toml").write_text(config)
        super().__init__(Inventory(home / "devices").get(name), Home.from_environment())
        self.store = home / "agents" / name
        self._faults = home / "faults"
        self._faults.mkdir(exist_ok=True)
        monkeypatch.setenv("EDGEHAUL_TEST_FAULTS", str(self._faults))
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("faults")), prepend=os.pathsep)

    def inject(self, role, code):
        """Make each "agent" or "worker" that starts from now on run `code` first."""
        (self._faults / f"{role}.py").write_text(textwrap.dedent(code))

    def factor(self, name="net"):
        """By how much the model that serves multiplies."""
        return float(self.run(name, {"x": X})["y"][0, 0])

    def model(self, name="net"):
        return next(model for model in self.models() if model.name == name)

    def log_text(self):
        return "\n".join(line.text for line in self.logs(lines=1000))

    def blobs(self):
        return {path.name for path in (self.store / "blobs").iterdir()}

    @property
    def agent(self):
        return psutil.Process(running_pid(self.store))

    def kill_agent(self):
        os.kill(running_pid(self.store), signal.SIGKILL)
        wait_until(lambda: running_pid(self.store) is None)
        self.close()


def stop_agents(home):
    for store in home.glob("agents/*"):
        control.stop(store)
        for suffix in (".sock", ".client"):
            socket_path(store).with_suffix(suffix).unlink(missing_ok=True)


def wait_until(condition, timeout_s=60):
    """For a change in another process, which offers no event to wait on."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def freeze(pid):
    """The signal takes effect only once a thread of the process is scheduled, and others may run until then."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


DEPLOY = (sys.executable, "-m", "edgehaul")
INTERRUPTIBLE_DEPLOY = (
    sys.executable,
    "-c",
    "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); runpy.run_module('edgehaul')",
)
"""A shell's background job ignores Ctrl-C. A `preexec_fn` would fork, which gRPC's threads now and then abort."""


def deploy(*arguments, expect=0, stdin="", **options):
    """Run the command line, and hold it to its exit code and to having no traceback."""
    words = list(map(str, arguments))
    if options:
        done = subprocess.run([*DEPLOY, *words], input=stdin, capture_output=True, text=True, **options)
    else:
        done = warm_cli.run(words, stdin)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def deploy_json(*arguments, **options):
    return json.loads(deploy(*arguments, "--json", **options).stdout)
