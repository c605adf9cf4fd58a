import errno
import io
import os
import threading
from dataclasses import asdict, replace

import pytest
from rich.console import Console

from edgehaul.cli import terminal
from edgehaul.cli.views.status import show_fleet
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul_agent.sensors import base, monitor
from edgehaul_agent.sensors.base import Sensor
from edgehaul_agent.sensors.monitor import Sensors
from support.sysfs import causes


def temperatures(telemetry):
    return {r.source: r.value for r in telemetry.readings if r.kind == "temperature_c"}


@pytest.mark.field_report("prometheus/node_exporter#3071")
def test_dead_thermal_zones_lose_only_their_own_values(root, monkeypatch):
    blocked = root.zone(0, "cv0-thermal") / "temp"
    os.mkfifo(blocked)
    errors = {root.zone(1, "cv1-thermal") / "temp": errno.EAGAIN, root.zone(2, "cv2-thermal") / "temp": errno.EACCES}
    root.zone(3, "soc0-thermal", temp=-256000)
    root.zone(4, "soc1-thermal", temp="")
    root.zone(5, "cpu-thermal", temp=45500)
    opened, real_open = [], os.open

    def open_as_on_an_orin(path, *arguments, **options):
        opened.append(path)
        if path in errors:
            raise OSError(errors[path], os.strerror(errors[path]))
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_as_on_an_orin)
    monkeypatch.setattr(monitor, "_REDISCOVER_S", 0)
    sensors = root.sensors()
    for degrees in range(46, 56):
        root.zone(5, "cpu-thermal", temp=degrees * 1000)
        telemetry = sensors.sample(30)
        assert temperatures(telemetry) == {"cpu": degrees}
    lost = [causes(telemetry, f"board/{zone}")["temperature_c"] for zone in ("cv0", "cv1", "cv2", "soc0", "soc1")]
    assert lost == ["failed", "failed", "denied", "unsupported", "failed"]
    assert opened.count(blocked) == 1

    blocked.write_text("40000")
    blocked.unlink()
    blocked.write_text("40000")
    while "board/cv0" not in temperatures(telemetry):
        telemetry = sensors.sample(30)
    assert temperatures(telemetry)["board/cv0"] == 40


def test_nothing_is_read_until_somebody_asks_and_callers_share_a_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "REFRESH_S", 600)
    monkeypatch.setattr(monitor, "STALE_S", 600)
    count = iter(range(1, 9))
    counter = Sensor("uptime_s", "board", lambda found: found.add("uptime_s", "board", next(count)), limit_s=30)
    sensors = Sensors(tmp_path, discover=lambda: [counter])
    answers = [sensors.latest()[1], sensors.latest()[1], sensors.sample(30)]
    assert [telemetry.value("uptime_s", "board") for telemetry in answers] == [1, 1, 2]


def test_a_slow_sensor_is_pending_and_a_faulty_parser_is_a_failure(tmp_path):
    release = threading.Event()
    slow, faulty = Sensor("", "npu", lambda _: release.wait(), limit_s=60), Sensor("", "gpu", lambda _: [][0])
    sensors = Sensors(tmp_path, discover=lambda: [slow, faulty])
    while causes(telemetry := sensors.sample(0.05), "gpu") != {"": "failed"}:
        pass
    assert causes(telemetry, "npu") == {"": "pending"}
    release.set()
    assert causes(sensors.sample(30), "npu") == {}


def test_zones_of_one_name_stay_apart(root):
    root.zone(2, "x86_pkg_temp", temp=50000)
    root.zone(10, "x86_pkg_temp", temp=60000)
    assert temperatures(root.read()[1]) == {"cpu/x86_pkg_temp": 50, "cpu/x86_pkg_temp/2": 60}


def test_a_tool_that_hangs_is_ended(root):
    root.tool("npu-smi", "exec sleep 99")
    with pytest.raises(TimeoutError, match="npu-smi gave no answer"):
        base.run_tool(base.find_tool(root.path, "npu-smi"), limit_s=0.1)


def test_the_first_status_tells_of_a_hot_board_within_80_columns(board, root, capture, monkeypatch):
    root.write("proc", cpuinfo=capture("cpuinfo/rk3588.txt"))
    root.write("proc/device-tree", model="Orange Pi 5\0", compatible="xunlong,orangepi-5\0rockchip,rk3588\0")
    root.write("sys/class/devfreq/fdab0000.npu", cur_freq=10**9)
    root.write("sys/kernel/debug/rknpu", load="NPU load:  37%")
    root.zone(0, "npu-thermal", temp=91000, trip_point_0_type="passive", trip_point_0_temp=85000)
    board.inject(
        "agent",
        f"""
        import functools, pathlib
        from edgehaul_agent.sensors import monitor
        monitor.Sensors = functools.partial(monitor.Sensors, root=pathlib.Path({str(root.path)!r}))
        """,
    )
    status = board.status()
    assert (status.state, status.reasons) == ("degraded", ("npu is at 91 °C, and its limit is 85 °C; cool it",))
    assert {"kind": "clock_mhz", "source": "npu", "value": 1000} in asdict(status)["telemetry"]["readings"]

    monkeypatch.setattr(terminal, "out", Console(file=io.StringIO(), width=80))
    older = replace(status, hardware=None, telemetry=None)
    show_fleet([DeviceSnapshot("line-a-01", (), status, status), DeviceSnapshot("older-agent", (), older, older)])
    shown = terminal.out.file.getvalue()
    assert max(map(len, shown.splitlines())) <= 80
    assert all(words in " ".join(shown.split()) for words in ("line-a-01 degraded 91 37%", "cool it Orange Pi 5"))
