import re

import pytest

from edgehaul_agent.sensors import system
from edgehaul_agent.sensors.vendors import amd, ascend, raspberry_pi, soc
from support.sysfs import causes, values

MIB = 2**20


def trouble(conditions):
    return [(condition.kind, condition.now) for condition in conditions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("throttled=0x0", []),
        ("throttled=0x50005", [("under_voltage", True), ("throttled", True)]),
        ("50005", [("under_voltage", True), ("throttled", True)]),
        ("throttled=0x20002", [("throttled", True)]),
        ("throttled=0xe0000", [("throttled", False), ("throttled", False), ("hot", False)]),
    ],
)
def test_the_pis_flags(text, expected):
    assert trouble(raspberry_pi.parse_throttled(text)) == expected


def test_a_pi_gives_its_real_clock_and_not_the_kernels(root, capture):
    kernel, real = re.search(r"(\d+)/ (\d+)MHz", capture("other/pi-undervoltage-clock-trace.txt")).groups()
    root.write("sys/firmware/devicetree/base", model="Raspberry Pi 3 Model B Plus Rev 1.3\0")
    root.write("sys/devices/system/cpu/cpufreq/policy0", scaling_cur_freq=f"{kernel}000")
    answers = {name: capture(f"other/pi-vcgencmd-{name}.txt") for name in ("get_throttled", "measure_temp")}
    root.write("answers", **answers, measure_clock=f"frequency(45)={real}000000")
    root.tool("vcgencmd", f"cat {root.path}/answers/$1")
    hardware, telemetry = root.read()
    assert hardware.board == "Raspberry Pi 3 Model B Plus Rev 1.3"
    assert values(telemetry, "cpu") == {"clock_mhz": 600, "temperature_c": 42.2, "temperature_limit_c": 80}
    assert trouble(telemetry.conditions) == [("under_voltage", False), ("throttled", False)]
    assert not any(condition.degrading for condition in telemetry.conditions)


def test_a_pi_outside_the_video_group_still_tells_of_heat_and_low_voltage(root):
    root.write("proc/device-tree", model="Raspberry Pi 5 Model B Rev 1.0\0")
    root.zone(0, "cpu-thermal", temp=82000, trip_point_0_type="critical", trip_point_0_temp=110000)
    root.write("sys/class/hwmon/hwmon3", name="rpi_volt", in0_lcrit_alarm=1)
    root.tool("vcgencmd", """echo "Can't open device file: /dev/vcio"; exit 255""")
    telemetry = root.read()[1]
    assert trouble(telemetry.conditions) == [("under_voltage", True), ("hot", True)]
    assert causes(telemetry, "cpu/firmware") == {"clock_mhz": "denied"}


def test_a_jetson(root, capture):
    root.write("etc", nv_tegra_release=capture("other/jetson-nv_tegra_release.txt"))
    root.write("proc/device-tree", compatible="nvidia,p3737-0000\0nvidia,tegra234\0")
    root.write("sys/class/devfreq/17000000.x", cur_freq=1300500000)
    root.write("sys/class/devfreq/17000000.x/device", load=375)
    root.write("sys/class/devfreq/17000000.x/device/of_node", name="ga10b\0")
    root.write("sys/class/hwmon/hwmon1", name="ina3221", in1_label="VDD_IN", in1_input=5000, curr1_input=1200)
    root.write("sys/devices/system/cpu/cpufreq/policy0", cpuinfo_max_freq=2201600, scaling_max_freq=1497600)
    trips = {f"trip_point_{n}_type": "passive" for n in (0, 1)}
    root.zone(0, "GPU-therm", temp=75000, **trips, trip_point_0_temp=70000, trip_point_1_temp=99000)
    root.zone(1, "PMIC-Die", temp=100000)
    root.tool("nvpmodel", "echo 'NV Power Mode: 25W'; echo 3")
    hardware, telemetry = root.read()
    assert (hardware.soc, hardware.versions["l4t"], hardware.power_mode) == ("nvidia tegra234", "36.4.3", "25W")
    assert [accelerator.source for accelerator in hardware.accelerators] == ["gpu"]
    gpu = {"temperature_c": 75, "temperature_limit_c": 99, "clock_mhz": 1300.5, "load_percent": 37.5}
    assert values(telemetry, "gpu") == gpu
    assert telemetry.value("power_w", "board/vdd_in") == 6
    assert telemetry.highest("temperature_c").value == 75
    assert [(condition.kind, condition.degrading) for condition in telemetry.conditions] == [("capped", False)]


def test_an_rk3588(root, capture):
    monitors = re.findall(r"(\w+)-virtual-0\ntemp1: +\+([\d.]+)", capture("other/rk3588-sensors.txt"))
    for number, (name, degrees) in enumerate(monitors):
        root.write(f"sys/class/hwmon/hwmon{number}", name=name, temp1_input=round(float(degrees) * 1000))
    root.zone(0, "soc-thermal", temp=26800)
    root.write("sys/class/devfreq/fdab0000.npu", cur_freq=10**9, load="100@1000000000Hz")
    root.write("sys/class/devfreq/fb000000.gpu", cur_freq=3 * 10**8, load="12@300000000Hz")
    root.write("sys/class/devfreq/dmc", cur_freq=2112 * 10**6, load="4@2112000000Hz")
    telemetry = root.read()[1]
    cool = dict.fromkeys(["npu", "gpu", "board/center", "board/soc", "cpu/bigcore0", "cpu/bigcore1"], 26.8)
    temperatures = {r.source: r.value for r in telemetry.readings if r.kind == "temperature_c"}
    assert temperatures == {**cool, "cpu/littlecore": 27.8}
    assert [telemetry.value("clock_mhz", source) for source in ("npu", "gpu", "memory")] == [1000, 300, 2112]
    assert [telemetry.value("load_percent", source) for source in ("npu", "gpu")] == [None, 12]


@pytest.mark.parametrize("folder", ["sys/kernel/debug/rknpu", "proc/rknpu"])
def test_rockchips_npu_load_is_read_from_debugfs_or_proc(root, folder):
    root.write("sys/class/devfreq/fdab0000.npu", cur_freq=10**9)
    root.write(folder, load="NPU load:  Core0: 60%, Core1:  0%, Core2: 30%,")
    telemetry = root.read()[1]
    assert [telemetry.value("load_percent", source) for source in ("npu", "npu/core0")] == [30, 60]


def test_the_forms_of_rockchips_npu_load():
    cores = {"npu": 2, "npu/core0": 0, "npu/core1": 6, "npu/core2": 0}
    assert soc.parse_npu_load("NPU load:  Core0:  0%, Core1:  6%, Core2:   %,") == cores
    assert soc.parse_npu_load("NPU load:  37%") == {"npu": 37}


def test_an_amd_gpu_with_no_rocm(root):
    card = "sys/class/drm/card1/device"
    root.write(card, gpu_busy_percent=7, mem_info_vram_total=2**33, mem_info_vram_used=MIB, product_name="Radeon")
    root.write(f"{card}/hwmon/hwmon4", temp1_input=48000, power1_average=31000000)
    hardware, telemetry = root.read()
    memory = {"memory_used_bytes": MIB, "memory_total_bytes": 2**33}
    assert values(telemetry, "gpu/amd0") == {"load_percent": 7, **memory, "temperature_c": 48, "power_w": 31}
    assert causes(telemetry, "gpu/amd0")["clock_mhz"] == "unsupported"
    assert hardware.accelerators[0].name == "Radeon"


def test_amd_smi(root, capture):
    root.write("answers", monitor=capture("other/amd-smi-monitor.txt"), metric='{"gpu_data": [{"gpu": 0}]}')
    root.tool("amd-smi", f"cat {root.path}/answers/$1")
    telemetry = root.read()[1]
    memory = {"memory_used_bytes": 1235 * MIB, "memory_total_bytes": 16335 * MIB}
    busy = {"power_w": 199, "temperature_c": 103, "load_percent": 99, "clock_mhz": 1920}
    assert values(telemetry, "gpu/amd0") == {**busy, **memory}
    assert values(telemetry, "gpu/amd0/memory") == {"temperature_c": 84, "clock_mhz": 1000}
    assert values(amd.parse_power(capture("other/amd-smi-metric-power.json")), "gpu/amd0") == {"power_w": 10}


NPU_SMI = {
    "npu-smi/310_21.0.3.1": ("310", [(12.8, 58, 5324, 8192)]),
    "npu-smi/310B4_23.0.0": ("310B4", [(0, 65, 3628, 15609)]),
    "npu-smi/310P3_24.1.0.1": (
        "310P3",
        [(None, 62, 16302, 44280), (None, 62, 15543, 43693), (None, 61, 35563, 44280), (None, 61, 35204, 43693)],
    ),
    "npu-smi/910B2C_23.0.2.1": ("910B2C", [(88.6, 51, 20701, 65536), (99.6, 50, 20687, 65536)]),
    "npu-smi/Ascend910_25.2.0": (
        "910",
        [(162.8, 37, 3133, 65536), (None, 37, 2876, 65536), (167.1, 38, 3116, 65536), (None, 38, 10568, 65536)],
    ),
    "other/npu-smi-info-910-excerpt": ("910", [(178.5, 36, 3416, 65536), (None, 36, 3195, 65536)]),
}


@pytest.mark.parametrize("name", NPU_SMI)
def test_npu_smi(capture, name):
    sheet, (chip, rows) = ascend.parse_info(capture(f"{name}.txt")), NPU_SMI[name]
    assert [accelerator.name for accelerator in sheet.accelerators] == [f"Ascend {chip}"] * len(rows)
    for number, (power, degrees, used, total) in enumerate(rows):
        found = values(sheet, f"npu/ascend{number}")
        assert found.pop("power_w", None) == power
        memory = {"memory_used_bytes": used * MIB, "memory_total_bytes": total * MIB}
        assert found == {"temperature_c": degrees, "load_percent": 0, **memory}
    assert [(c.kind, c.degrading) for c in sheet.conditions] == [("alarm", False)] * (chip == "310B4")
    assert sheet.versions.get("npu-smi", "") == name.partition("_")[2]


def test_a_critical_npu_is_a_fault(capture):
    sheet = ascend.parse_info(capture("npu-smi/310_21.0.3.1.txt").replace("OK      ", "Critical"))
    assert [condition.degrading for condition in sheet.conditions] == [True]


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo dcmi module initialize failed", "failed"), ("kill $$", "failed"), ("echo No permission; exit 1", "denied")],
)
def test_a_broken_tool_gives_no_values_and_says_why(root, script, cause):
    root.tool("npu-smi", script)
    telemetry = root.read()[1]
    assert (telemetry.highest("temperature_c"), causes(telemetry, "npu/ascend")) == (None, {"": cause})


def test_load_and_memory():
    assert system.parse_stat("cpu  10 1 5 100 4 2 3 1 7 7\ncpu0 1") == (22, 126)
    sheet = system.parse_meminfo("MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable: 400 kB")
    assert values(sheet, "memory") == {"memory_total_bytes": 1024000, "memory_used_bytes": 614400}
    assert causes(system.parse_meminfo("MemTotal: 1000 kB"), "memory") == {"memory_used_bytes": "unsupported"}
