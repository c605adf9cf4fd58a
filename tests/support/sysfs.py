"""A device's files and vendor tools, in a folder that stands for its root."""

import textwrap

from edgehaul_agent.sensors.monitor import Sensors


class Root:
    def __init__(self, path):
        self.path = path

    def write(self, folder, **files):
        (self.path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.path / folder / name).write_text(f"{text}\n")

    def zone(self, number, name, **files):
        self.write(f"sys/class/thermal/thermal_zone{number}", type=name, **files)
        return self.path / f"sys/class/thermal/thermal_zone{number}"

    def tool(self, name, script):
        self.write("usr/bin", **{name: f"#!/bin/sh\n{textwrap.dedent(script)}"})
        (self.path / "usr/bin" / name).chmod(0o755)

    def sensors(self):
        return Sensors(self.path, self.path)

    def read(self):
        """Hardware and telemetry, however busy the machine is."""
        sensors = self.sensors()
        sensors.sample(30)
        return sensors.latest()


def values(found, source):
    return {reading.kind: reading.value for reading in found.readings if reading.source == source}


def causes(found, source):
    return {gap.kind: gap.cause for gap in found.unread if gap.source == source}
