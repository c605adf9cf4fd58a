"""Leaving devices out of a selection."""

import pytest
import typer

from edgehaul import NotFoundError, UsageError
from edgehaul.cli import app
from edgehaul.cli.reporting import Selection
from edgehaul.fleet.fleet_file import read_fleet_file, without
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import ConfigError
from support.board import deploy, deploy_json


@pytest.fixture(autouse=True)
def cameras(home):
    for name in ("cam1", "cam2", "gate"):
        (home / f"devices/{name}.toml").write_text(f'groups = ["{name[:3]}"]')


def commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command) if hasattr(command, "list_commands") else [command]


def test_every_command_that_selects_devices_can_exclude_some():
    flags = [
        {flag for each in command.params for flag in each.opts} for command in commands(typer.main.get_command(app))
    ]
    selecting = [each for each in flags if {"--group", "--all"} <= each]
    assert len(selecting) > 20 and all("--exclude" in each for each in selecting)


def test_devices_are_left_out_of_groups_of_all_and_of_surveys():
    assert Selection(["gate"], ["cam"], False, ["CAM1"]).names == ["gate", "cam2"]
    assert Selection(None, None, True, ["cam1", "gate", "local"]).names == ["cam2"]
    listed = deploy_json("status", "--exclude", "cam1", "--exclude", "gate", expect=3)["devices"]
    assert [entry["device"] for entry in listed] == ["cam2"]
    assert Selection(None, ["gat"], False, ["gate"], survey=True).names == []


def test_mistakes_are_refused():
    assert "Did you mean 'gate'?" in deploy("reset", "--all", "--exclude", "gat", expect=1).stderr
    with pytest.raises(NotFoundError, match="leaves no device"):
        Selection(None, ["gat"], False, ["gate"])
    with pytest.raises(UsageError, match="both name 'gate'"):
        Selection(["gate"], None, False, ["Gate"])


def test_a_fleet_file_and_apply_leave_devices_out(home, old):
    def read(*entries):
        (path := old.with_name("fleet.toml")).write_text(
            "".join(f'[[model]]\nfile = "net.onnx"\n{e}\n' for e in entries)
        )
        return read_fleet_file(path, Inventory(home / "devices"))

    entries = read('all = true\nexclude = "Cam1"', 'devices = "cam1"')
    assert [entry.devices for entry in entries] == [("cam2", "gate"), ("cam1",)]
    assert [entry.devices for entry in without(entries, ["cam1", "gate"])] == [("cam2",)]
    everything = [f"--exclude={name}" for name in ("cam1", "cam2", "gate")]
    assert "leaves no device" in deploy("apply", old.with_name("fleet.toml"), *everything, expect=1).stderr
    for entry, complaint in (
        ('all = true\nexclude = ["gat"]', "Did you mean 'gate'"),
        ('groups = "gat"\nexclude = "gate"', "leaves it no device"),
        ('devices = "gate"\nexclude = "gate"', "both name"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            read(entry)
