import itertools

import pytest

from edgehaul_agent.sensors import cpu, identity

V82 = "asimd atomics fphp asimdhp asimddp"
JUDGED = {*V82.split(), "neon", "i8mm", "bf16", "sve", "sve2"}
CAPTURES = {
    "pi-armv6": ("1 ARM1176", "", ()),
    "pi2-armv7": ("4 A7", "neon", ()),
    "pi-zero2-32bit-kernel": ("4 A53", "neon", ()),
    "odroid-xu4-armv7-biglittle": ("4 A7, 4 A15", "neon", (4, 5, 6, 7)),
    "pi4-arm64": ("4 A72", "asimd", ()),
    "rk3399": ("4 A53, 2 A72", "asimd", (4, 5)),
    "jetson-nano": ("4 A57", "asimd", ()),
    "jetson-tx2-cores-offline": ("4 A57", "asimd", ()),
    "pi5": ("4 A76", V82, ()),
    "rk3588": ("4 A55, 4 A76", V82, (4, 5, 6, 7)),
    "jetson-agx-orin": ("12 A78AE", V82, ()),
    "jetson-orin-nx": ("6 A78AE", V82, ()),
    "ascend-310": ("8 A55", V82, ()),
    "kunpeng-920": ("24 TaiShan v110", V82, ()),
    "graviton2": ("16 Neoverse N1", V82, ()),
    "hisilicon-hi1910": ("4 implementer 0x00 part 0xd02", f"{V82} sve", ()),
    "graviton3": ("1 Neoverse V1", f"{V82} i8mm bf16 sve", ()),
    "cix-p1-armv9": ("1 A720, 4 A520, 7 A720", f"{V82} i8mm bf16 sve sve2", (0, 5, 6, 7, 8, 9, 10, 11)),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_cores_features_and_big_cores_of_real_processors(root, capture, name):
    text, (designs, features, big) = capture(f"cpuinfo/{name}.txt"), CAPTURES[name]
    root.write("proc", cpuinfo=text)
    cores = cpu.parse_cores(text)
    runs = [f"{len(list(run))} {design.removeprefix('Cortex-')}" for design, run in itertools.groupby(cores.values())]
    assert ", ".join(runs) == designs
    assert JUDGED.intersection(cpu.parse_features(text)) == set(features.split())
    assert cpu.big_cores(root.path, cores) == big


def test_offline_cores_leave_gaps(root, capture):
    (group,) = cpu.core_groups(capture("cpuinfo/jetson-tx2-cores-offline.txt"), root.path)
    assert group.cores == (0, 3, 4, 5)


@pytest.mark.parametrize(
    ("name", "groups", "clocks"),
    [
        ("rk3588", [(4, 1800), (4, 2400)], {"cpu/policy0": 408, "cpu/policy4": 408, "cpu/policy6": 408}),
        ("jetson-agx-orin", [(12, 2202)], {"cpu/policy0": 115, "cpu/policy4": 115, "cpu/policy8": 115}),
        ("pi5", [(4, 2400)], {"cpu": 1000}),
    ],
)
def test_clocks_of_real_topologies(root, capture, name, groups, clocks):
    root.write("proc", cpuinfo=capture(f"cpuinfo/{name}.txt"))
    for row in capture(f"other/{name}-cpufreq-topology.txt").strip().splitlines()[3:]:
        core, _, policy, lowest, highest = row.split()[:5]
        for folder in (f"cpu{core}/cpufreq", f"cpufreq/policy{policy}"):
            files = {"cpuinfo_max_freq": f"{highest}000", "scaling_cur_freq": f"{lowest}000"}
            root.write(f"sys/devices/system/cpu/{folder}", **files)
    hardware, telemetry = root.read()
    assert [(len(group.cores), group.max_mhz) for group in hardware.cores] == groups
    assert {r.source: r.value for r in telemetry.readings if r.kind == "clock_mhz"} == clocks


@pytest.mark.parametrize(
    ("file", "speeds", "allowed", "big"),
    [
        ("cpu_capacity", [414, 414, 1024, 984], range(4), (2, 3)),
        ("cpu_capacity", [414, 414, 1024, 984], [0, 3], (3,)),
        ("cpu_capacity", [414, 414, 1024, 984], [2, 3], ()),
        ("cpu_capacity", [414, 414, 1024, 984], [0, 1], ()),
        ("cpu_capacity", [414, 1024], range(3), ()),
        ("cpufreq/cpuinfo_max_freq", [5200000, 5000000, 3900000], range(3), (0, 1)),
        ("cpufreq/cpuinfo_max_freq", [2304000, 2400000], range(2), ()),
    ],
)
def test_big_cores_are_the_fast_ones_among_those_allowed(root, file, speeds, allowed, big):
    folder, _, name = file.rpartition("/")
    for core, speed in enumerate(speeds):
        root.write(f"sys/devices/system/cpu/cpu{core}/{folder}", **{name: speed})
    assert cpu.big_cores(root.path, allowed) == big


def test_identity_names_the_board_and_never_the_unit(root, capture):
    root.write("proc", cpuinfo=capture("cpuinfo/pi5.txt").replace("0" * 16, "10000000feedbeef"))
    hardware, telemetry = root.read()
    assert hardware.board == "Raspberry Pi 5 Model B Rev 1.0"
    assert "feedbeef" not in repr((hardware, telemetry))


def test_a_server_is_named_by_its_firmware(root):
    unfilled = {"sys_vendor": "To Be Filled By O.E.M.", "product_name": "Default string"}
    root.write("sys/devices/virtual/dmi/id", **unfilled, board_vendor="ASRock", board_name="B650M")
    assert identity.board_name(root.path) == "ASRock B650M"


def test_a_32_bit_system_on_a_64_bit_kernel_is_32_bit():
    assert [identity.machine_of("aarch64", size) for size in (4, 8)] == ["armv7l", "aarch64"]
