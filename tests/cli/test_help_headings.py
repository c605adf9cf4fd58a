"""The help lists commands by task, and the flags of the longest commands by subject."""

import re

import pytest
import typer
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.cli.index import COMMANDS, COMMANDS_BY_TASK

GROUPED = ("push", "publish", "compile")


def sections_of(*command):
    shown = CliRunner().invoke(app, [*command, "--help"])
    assert shown.exit_code == 0, shown.output
    return dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", shown.output, re.MULTILINE))


def flags_of(name):
    parameters = typer.main.get_command(app).get_command(None, name).params
    return {max(one.opts, key=len) for one in parameters if one.param_type_name == "option" and not one.hidden}


def test_every_command_is_listed_once_under_its_task():
    sections = sections_of()
    listed = {task: re.findall(r"^  (\w+)", sections[task], re.MULTILINE) for task in COMMANDS_BY_TASK}
    assert listed == {task: list(commands) for task, commands in COMMANDS_BY_TASK.items()}
    assert sum(map(len, listed.values())) == len(COMMANDS)


@pytest.mark.parametrize("name", GROUPED)
def test_every_flag_is_listed_under_its_heading(name):
    sections = sections_of(name)
    assert "FILE" in sections.pop("Arguments")
    listed = {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE) for heading, text in sections.items()}
    assert listed["General"] == ["--json", "--help"], "Add the flag to _OWN_FLAGS in cli/flags/headings.py."
    assert sorted(flag for flags in listed.values() for flag in flags) == sorted({*flags_of(name), "--help"})
