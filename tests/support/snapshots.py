"""Sightings as a monitor would make them, with no agent behind."""

from edgehaul.client.status import AgentStatus, DeviceStatus
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul_core.messages import ModelStatus, Traffic
from edgehaul_core.telemetry import Hardware, Reading, Telemetry

AGENT = AgentStatus(1, "1.0", None, "ssh", "id", "host", "aarch64", "3.11")
TRAFFIC = Traffic(10, 3, 1, 0.035, (1, 0, 6, *[0] * 11), 12.5, 2, 4.1, 48.0)


def model(name="net", version=1, provider="TensorRT 8", state="serving", simulated=False, **more):
    return ModelStatus(name, version, "ab" * 32, state, "cpu", provider, simulated, "passed", **more)


def seen(name="a", models=(), temperature=50.0, reasons=(), versions=None, age_s=0.0):
    readings = [("temperature_c", "cpu", temperature), ("load_percent", "gpu", 80), ("clock_mhz", "cpu", 1500)]
    telemetry = Telemetry(tuple(Reading(*reading) for reading in readings if reading[2] is not None))
    hardware = Hardware(board="NVIDIA Jetson Orin Nano", versions=versions or {})
    state = "degraded" if reasons else "healthy"
    status = DeviceStatus(state, tuple(reasons), AGENT, tuple(models), 23 * 10**9, 850 * 10**6, hardware, telemetry)
    return DeviceSnapshot(name, ("line",), status, status, age_s)


def lost(name="a", models=(), age_s=42.0):
    return DeviceSnapshot(
        name, ("line",), DeviceStatus("unreachable", ("no answer",)), seen(name, models).status, age_s
    )
