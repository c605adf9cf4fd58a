"""Each command's help, and the reference that is made from it."""

import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.cli.index import COMMANDS
from edgehaul_core.errors import UsageError

REFERENCE = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "reference.py"))


@pytest.fixture(scope="module")
def commands():
    return dict(REFERENCE["commands"]())


def test_every_help_has_examples_that_parse(commands):
    assert {"", "push", "device", "device add"} <= commands.keys()
    for path, command in commands.items():
        shown = command.get_help(command.context_class(command)).partition("Examples:")[2].strip().splitlines()
        assert shown, f"`deploy {path}` has no example"
        for example in shown:
            program, *words = shlex.split(example.partition(" > ")[0])
            assert [program, *words[: len(path.split())]] == ["deploy", *path.split()]
            length = 2 if " ".join(words[:2]) in commands else 1
            named = commands[" ".join(words[:length])]
            assert not hasattr(named, "commands"), example
            named.make_context(example, words[length:])  # Parses and converts, and runs nothing.


def test_every_argument_is_explained(commands):
    assert not [(path, each.name) for path, command in commands.items() for each in command.params if not each.help]


def test_a_mistyped_subcommand_gets_the_nearest(commands):
    for path in (path for path in commands if " " in path):
        group, name = path.split()
        with pytest.raises(UsageError, match=f"there is no command '{name}x'. Did you mean '{name}'"):
            CliRunner().invoke(app, [group, name + "x"], catch_exceptions=False)


def test_no_summary_is_cut_short_and_usage_has_plain_names():
    shown = CliRunner().invoke(app, [])
    assert shown.exit_code == 2 and all(summary in " ".join(shown.output.split()) for _, summary in COMMANDS.values())
    assert "add [OPTIONS] NAME [SSH_TARGET]\n" in CliRunner().invoke(app, ["device", "add", "--help"]).output


def test_the_reference_is_fresh():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["page"](), "run `make reference`"
