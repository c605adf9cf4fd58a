"""The real `pynvml`, in the real reader process, with NVML's functions replaced."""

import os
import signal

import pytest

from edgehaul_agent.sensors.base import SensorReadings
from edgehaul_agent.sensors.vendors import nvidia
from support.sysfs import Root, causes, values

DRIVER = """
import os, time, types, pynvml as n
def fail(code):
    raise n.NVMLError(code)
n.nvmlInit = lambda: None
n.nvmlSystemGetDriverVersion = lambda: b"570.86.15"
n.nvmlSystemGetCudaDriverVersion = lambda: 12080
n.nvmlDeviceGetCount = lambda: 1
n.nvmlDeviceGetHandleByIndex = lambda index: index
n.nvmlDeviceGetName = lambda h: "NVIDIA L4"
n.nvmlDeviceGetCudaComputeCapability = lambda h: (8, 9)
n.nvmlDeviceGetMemoryInfo = lambda h: types.SimpleNamespace(used=2**30, total=2**34)
n.nvmlDeviceGetUtilizationRates = lambda h: types.SimpleNamespace(gpu=0, memory=9)
n.nvmlDeviceGetTemperatureV = lambda h, sensor: fail(13)
n.nvmlDeviceGetTemperature = lambda h, sensor: 61
n.nvmlDeviceGetTemperatureThreshold = lambda h, which: fail(3)
n.nvmlDeviceGetPowerUsage = lambda h: 71500
n.nvmlDeviceGetEnforcedPowerLimit = lambda h: fail(4)
n.nvmlDeviceGetClockInfo = lambda h, which: [1, 2040, 6251][which]
n.nvmlDeviceGetMaxClockInfo = lambda h, which: fail(999)
n.nvmlDeviceGetCurrentClocksEventReasons = lambda h: 0x1
"""


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """Gives a function that installs the driver, with changes, and returns the device's root."""
    root, started, start = Root(tmp_path), [], nvidia._start
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setattr(nvidia, "_start", lambda: started.append(start()) or started[-1])

    def install(changes=""):
        root.write("dev", nvidiactl="")
        root.write("site", **{"sitecustomize.py": DRIVER + changes})
        return root

    install.started = started
    yield install
    for process in started:
        with process:
            process.kill()


def read(sensor):
    sheet = SensorReadings()
    sensor.read(sheet)
    return sheet


def test_each_value_is_read_or_lost_on_its_own(gpu):
    hardware, telemetry = gpu().read()
    assert values(telemetry, "gpu/nvidia0") == {
        "memory_used_bytes": 2**30,
        "memory_total_bytes": 2**34,
        "load_percent": 0,
        "temperature_c": 61,
        "power_w": 71.5,
        "clock_mhz": 2040,
    }
    lost = {"temperature_limit_c": "unsupported", "power_limit_w": "denied", "clock_limit_mhz": "failed"}
    assert causes(telemetry, "gpu/nvidia0") == lost
    assert not telemetry.conditions
    assert [(a.name, a.architecture) for a in hardware.accelerators] == [("NVIDIA L4", "sm_89")]
    assert (hardware.versions["nvidia-driver"], hardware.versions["cuda-driver"]) == ("570.86.15", "12.8")


def test_the_reader_is_kept_and_comes_back_after_its_idle_exit(gpu):
    (sensor,) = nvidia.sensors(gpu().path)
    first = read(sensor)
    assert (read(sensor), len(gpu.started)) == (first, 1)
    os.kill(gpu.started[0].pid, signal.SIGALRM)
    assert (read(sensor), len(gpu.started)) == (first, 2)


@pytest.mark.parametrize(("call", "words"), [("os.kill(os.getpid(), 15)", "crashed"), ("time.sleep(99)", "no answer")])
def test_a_library_that_crashes_or_hangs_is_a_fault_and_is_ended(gpu, monkeypatch, call, words):
    second_time = f"calls = []\nn.nvmlDeviceGetPowerUsage = lambda h: {call} if calls else calls.append(h) or 1"
    (sensor,) = nvidia.sensors(gpu(second_time).path)
    read(sensor)
    monkeypatch.setattr(nvidia, "LIMIT_S", 1.0)
    sheet = read(sensor)
    assert [(c.degrading, words in c.text) for c in sheet.conditions] == [(True, True)]
    assert values(sheet, "gpu/nvidia0")["temperature_c"] == 61
    assert gpu.started[0].poll() is not None


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        *(
            (f'"reasons", "gpu": 0, "value": {mask}', kinds)
            for mask, kinds in {0x113: [], 0x4: ["capped"], 0x8: ["throttled"], 0xA0: ["throttled"] * 2}.items()
        ),
        ('"init", "gpu": null, "error": 12, "text": ""', []),
        ('"init", "gpu": null, "error": 18, "text": ""', ["fault"]),
        ('"power", "gpu": 1, "error": 15, "text": ""', ["fault"]),
    ],
)
def test_only_some_answers_are_trouble(answer, expected):
    assert [
        c.kind for c in nvidia.parse_answers(f'noise\n{{"query": {answer}}}\n{{"query": "cu').conditions
    ] == expected
