"""Each command's help, and the reference that is made from it."""

import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgehaul.cli import app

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
        result = CliRunner().invoke(app, [group, name + "x"])
        assert (result.exit_code, f"there is no command '{name}x'. Did you mean '{name}'?" in result.output) == (
            2,
            True,
        )


def test_the_reference_is_fresh():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["page"](), "run `make reference`"
