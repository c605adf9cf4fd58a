"""The help lists commands by task, and the flags of the longest commands by subject."""

import re

import pytest
import typer
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.cli.flags.headings import FLAGS_BY_HEADING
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
    assert "Other options" not in sections, "Add the flag to FLAGS_BY_HEADING in cli/flags/headings.py."
    listed = {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE) for heading, text in sections.items()}
    assert all(set(flags) <= set(FLAGS_BY_HEADING[heading].split()) for heading, flags in listed.items())
    assert {flag for flags in listed.values() for flag in flags} == {*flags_of(name), "--help"}


def test_the_table_names_each_flag_once_and_no_unknown_flag():
    assert sorted(" ".join(FLAGS_BY_HEADING.values()).split()) == sorted({"--help"}.union(*map(flags_of, GROUPED)))
