"""A dashboard on loopback, which shows the snapshots that it is given."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from edgehaul.client.status import AgentStatus, DeviceStatus
from edgehaul.fleet.dashboard.app import app_of
from edgehaul.fleet.dashboard.last_known import LastKnown
from edgehaul.fleet.dashboard.server import listen, serving
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul_core.errors import NotFoundError, UnreachableError
from edgehaul_core.messages import Build, ModelStatus
from edgehaul_core.telemetry import Hardware, Reading, Telemetry


def model(name="net", digest="a", version=1, simulated=False, **more):
    return ModelStatus(name, version, digest * 64, "serving", "cpu", "CPU 1.2", simulated, "passed", **more)


def built(*settings, **more):
    """A model whose agent reports its build."""
    return model(build=Build(f"{len(settings)}" * 64, "net.onnx", settings), pushed_unix_s=1.7e9, **more)


def seen(name, *models, groups=(), celsius=None, reasons=(), board="Raspberry Pi 5", lost_s=None):
    """With `lost_s`, it has been unreachable for that long."""
    agent = AgentStatus(1, "1.0", None, "ssh", name, name, "aarch64", "3.11")
    telemetry = Telemetry(() if celsius is None else (Reading("temperature_c", "cpu", celsius),))
    state = "degraded" if reasons else "healthy"
    good = DeviceStatus(state, reasons, agent, models, 20 * 10**9, 3 * 10**9, Hardware("aarch64", board), telemetry)
    status = DeviceStatus("unreachable", ("no route to host",)) if lost_s else good
    return DeviceSnapshot(name, groups, status, good, lost_s or 1.0)


class Shown(ExitStack):
    """It stands in for the monitor and its source, too. Whatever address `access` names, it listens on loopback."""

    interval_s = 1.0
    origin = fault = warning = None

    def __init__(self, home, snapshots, access):
        super().__init__()
        self.home, self.fleet, self.source = home, list(snapshots), self
        self.history = self.enter_context(FleetHistory(home))
        listener = self.enter_context(listen("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.url = self.enter_context(
            serving(app_of(home, self, self.history, LastKnown(home, self), access), listener)
        )

    def snapshots(self):
        return self.fleet

    def snapshot(self, name):
        for snapshot in self.fleet:
            if snapshot.name == name:
                return snapshot
        raise NotFoundError(f"no device named {name!r} is watched")

    def device(self, name):
        raise UnreachableError(f"{name} has no agent")

    def series(self, name, since_unix_s):
        return None

    def ask(self, path, method="GET", **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def page(self, path):
        response = self.ask(path)
        assert response.status == 200, response.text
        return response.text

    def api(self, path):
        return json.loads(self.page(f"/api{path}"))
