"""Writes release/keyword_types.py, the typed keywords of a push, from the declarations of the options."""

import ast
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from edgehaul.release import options
from edgehaul.release.options import AccuracyGate, PredictionOptions, PushOptions, RegistryAccess
from edgehaul_core.live import SwitchPolicy
from edgehaul_core.manifest import RunOptions
from edgehaul_core.options import Option, options_of

FILE = Path(options.__file__).with_name("keyword_types.py")
_TEMPLATE = '''"""The keywords of a push, for type checkers. Do not edit: `make reference` writes this file."""

{imports}
from typing import TypedDict

class ReleaseKeywords(TypedDict, total=False):
{release}

class PushKeywords(ReleaseKeywords, total=False):
{push}

class TaskKeywords(TypedDict, total=False):
{task}
'''
# `from_keywords` also takes a bool for these two. `compile=False` sets `as_is`, which is therefore no keyword.
_SWITCHES = {"compile": "bool | CompileOptions", "tune": "bool | TuneOptions"}


def keywords() -> Iterator[tuple[Option, str]]:
    """Each keyword's option, and its type as source code."""
    for outer in options_of(PushOptions):
        if outer.type in (AccuracyGate, PredictionOptions, RunOptions, RegistryAccess, SwitchPolicy):
            yield from ((each, _annotation(outer.type, each.name)) for each in outer.members)
        elif outer.name != "as_is":
            yield outer, _SWITCHES.get(outer.name) or _annotation(PushOptions, outer.name)


def source() -> str:
    """The file imports whatever release/options.py imports, and ruff removes what is unused."""
    imports = [
        node for node in ast.parse(inspect.getsource(options)).body if type(node) in (ast.Import, ast.ImportFrom)
    ]
    release, push = (
        "\n".join(f"    {each.name}: {hint}" for each, hint in keywords() if each.push_only is push_only)
        for push_only in (False, True)
    )
    task = "\n".join(
        f"    {each.name}: {_annotation(kind, each.name)}"
        for kind in (PredictionOptions, AccuracyGate)
        for each in options_of(kind)
    )
    text = _TEMPLATE.format(imports="\n".join(map(ast.unparse, imports)), release=release, push=push, task=task)
    for step in (["check", "--quiet", "--fix-only", "--select", "F401,I"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--no-cache", "--stdin-filename", str(FILE)]
        text = subprocess.check_output(command, input=text, encoding="utf-8", timeout=60)
    return text


def _annotation(kind: type, name: str) -> str:
    return re.sub(r"^Optional\[(.+)\]$", r"\1 | None", kind.__annotations__[name])


if __name__ == "__main__":
    FILE.write_text(source(), encoding="utf-8")
