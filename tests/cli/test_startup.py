"""What a command imports is most of its time. benchmarks/peers/startup.py measures that; here are the causes."""

import ast
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from edgehaul.cli import app
from edgehaul.cli.index import COMMANDS, module_of

HEAVY = {"onnx", "onnxruntime", "paramiko", "cryptography", "PIL", "numpy"}
# Prints, for each command in turn, all that is loaded once it has run.
PROBE = """
import contextlib, io, json, sys
from edgehaul.cli import main

loaded = {}
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            main()
        except SystemExit as leaving:
            assert not leaving.code, command
    loaded[command] = list(sys.modules)
print(json.dumps(loaded))
"""


def modules_after(*commands):
    done = subprocess.run([sys.executable, "-c", PROBE, *commands], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return {command: set(modules) for command, modules in json.loads(done.stdout).items()}


def test_help_and_management_load_no_heavy_library(board, old):
    board.push(old, compile=False)
    managing = ["list", "status", *(f"{c} -d board" for c in ("describe net", "history net", "logs", "unload net"))]
    managing.append("rollback net --to 1 -d board")
    helps = [f"{name} --help" for name in COMMANDS if name not in ("profile", "sessions")]
    with_numpy = ["profile --help", "sessions --help"]
    loaded = modules_after("--help", "--version", *managing, *helps, *with_numpy)

    assert not loaded["--version"] & {"grpc", "rich", "edgehaul.cli.commands"}
    assert not loaded["list"] & {"edgehaul.compiler", "edgehaul.install", "edgehaul.client.measurement", "tomlkit"}
    assert "edgehaul_core.formats" not in loaded["list"]
    assert not loaded["describe net -d board"] & {"pydantic", "asyncio"}
    for command, modules in loaded.items():
        assert modules & HEAVY == ({"numpy"} if command in with_numpy else set()), command
        # It builds on a private module of Typer, whose next change may cost the Tab key but no command.
        assert "edgehaul.cli.completion" not in modules, command


def test_the_registry_lists_every_command_with_its_own_summary():
    group = typer.main.get_command(app)
    for name, (_, summary) in COMMANDS.items():
        assert group.get_command(None, name).help.split("\n\n")[0] == summary
    holder = typer.Typer()
    for file in Path(importlib.import_module(module_of("push")).__file__).parent.glob("[a-z]*.py"):
        holder.add_typer(importlib.import_module(f"edgehaul.cli.commands.{file.stem}").app)
    assert typer.main.get_group(holder).commands.keys() == COMMANDS.keys()


@pytest.mark.parametrize("name", ["edgehaul", "edgehaul.samples", "edgehaul.doctor"])
def test_a_lazy_package_gives_what_type_checkers_see(name):
    package = importlib.import_module(name)
    imports = [node for node in ast.walk(ast.parse(Path(package.__file__).read_text())) if type(node) is ast.ImportFrom]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert set(package.__all__) <= set(dir(package))
    for public in package.__all__:
        assert getattr(package, public) is getattr(importlib.import_module(declared[public]), public)
    with pytest.raises(AttributeError, match="has no attribute 'nothing'"):
        _ = package.nothing
