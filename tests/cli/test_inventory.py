from pathlib import Path

import pytest

from edgehaul import NotFoundError
from edgehaul.state.home import Home
from edgehaul.state.inventory import DeviceConfig, Inventory
from edgehaul.state.inventory.toml_file import read_toml
from edgehaul_core.errors import ConfigError

CLEAN = 'backend = "ascend-sim"\nsoc = "Ascend310B4"\ngroups = ["a"]\n'


def read(folder, content, name="npu.toml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Inventory(folder).get("npu")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        ' Backend = " Ascend-SIM "  \nSOC="Ascend310B4 "\ngroups = " a"',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content, "npu.TOML") == DeviceConfig("npu", "ascend-sim", soc="Ascend310B4", groups=("a",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('bakend = "cpu"', "'bakend' is unknown. Did you mean 'backend'"),
        ('backend = "acsend-sim"', "Did you mean 'ascend-sim'"),
        ('backend = "cpu"\nBackend = "cpu"', "given twice"),
        ("backend = cpu", "line 1.*quotes"),
        ("device_index = true", "'device_index'.*whole number"),
        ('device-index = "1"', "'device_index'.*without quotes"),
        ('ssh_config = "~no-such-user/a"', "'ssh_config'.*unknown user"),
        ("groups = [1]", "'groups'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("#" * 70_000, "larger than"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(ConfigError, match=rf"npu\.toml.*{message}"):
        read(tmp_path, content)


def test_a_file_that_notepad_renamed_is_not_passed_over(tmp_path):
    with pytest.raises(ConfigError, match=r"Rename it to npu\.toml\."):
        read(tmp_path, CLEAN, "npu.toml.txt")
    assert Inventory(tmp_path).names() == ["npu"]
    with pytest.raises(ConfigError, match=r"Did you mean 'npu\.toml\.txt'"):
        read_toml(tmp_path / "npu.toml", "fleet file", 100)
    assert read(tmp_path, CLEAN).soc == "Ascend310B4"


def test_selection_names_each_device_once(tmp_path):
    for name, group in (("a", "Line"), ("B", "line"), ("c", "other")):
        (tmp_path / f"{name}.toml").write_text(f'groups = ["{group}"]')
    inventory = Inventory(tmp_path)
    assert inventory.select(["b", "LOCAL"], ["line"], False) == ["B", "local", "a"]
    assert inventory.select([], [], True) == ["B", "a", "c"]
    with pytest.raises(NotFoundError, match="Did you mean 'other'"):
        inventory.select([], ["othr"], False)


def test_the_inventory_is_the_working_folders_if_it_has_one(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEHAUL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("EDGEHAUL_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)
    assert Home.from_environment().devices == tmp_path / "home/devices"
    monkeypatch.chdir(Path(__file__).parents[2])
    assert Inventory(Home.from_environment().devices).get("board1").backend == "ascend-sim"
