"""Writes docs/reference.md from the command line's declarations and the public API's source."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import edgehaul
from edgehaul.cli import app
from edgehaul.cli.examples import examples_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_WIDTH = 110
_HEAD = """# Reference

`make reference` writes this page from the code. [Commands](commands.md) explains exit codes, JSON and completion.
The [Python API](#python-api) follows the commands."""


def commands(command: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    """`deploy` and everything under it, each with the words that name it."""
    command = command or typer.main.get_command(app)
    yield path, command
    for name in getattr(command, "commands", ()):
        yield from commands(command.get_command(None, name), f"{path} {name}".strip())


def page() -> str:
    found = dict(commands())
    index = [(f"[`{path}`](#deploy-{path.replace(' ', '-')})", _summary(found[path])) for path in found if path]
    names = [name for name in edgehaul.__all__ if callable(getattr(edgehaul, name))]
    parts = [
        _HEAD,
        "## Commands",
        _table(("Command", "Does"), index),
        *(part for path, command in found.items() for part in _command(path, command)),
        "## Python API",
        "Each name is imported from `edgehaul`, as is `__version__`.",
        *(part for name in sorted(names, key=_api_order) for part in _public(name)),
    ]
    return "\n\n".join(parts) + "\n"


def _command(path: str, command: Any) -> Iterator[str]:
    yield f"### deploy {path}".strip()
    yield inspect.cleandoc(command.help)
    if not hasattr(command, "commands"):
        yield _code("sh", "\n".join(examples_of(path)))
    if command.params:
        yield _table(("Argument", "Meaning"), [(_spelling(each), _meaning(each)) for each in command.params])


def _summary(command: Any) -> str:
    return str(command.help).split("\n\n")[0]


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return ", ".join(f"`{flag}{value}`" for flag in (*parameter.opts, *parameter.secondary_opts))


def _meaning(parameter: Any) -> str:
    notes = [parameter.help]
    if parameter.required and parameter.param_type_name == "option":
        notes.append("Required.")
    if isinstance(parameter.default, str | int | float | Path) and parameter.default is not False:
        notes.append(f"Default: `{parameter.default}`.")
    if parameter.envvar:
        notes.append(f"Also read from `{parameter.envvar}`.")
    return " ".join(notes)


def _api_order(name: str) -> tuple[bool, bool, bool, str]:
    return name[0].isupper(), name != "Device", name.endswith("Error"), name


def _public(name: str) -> Iterator[str]:
    # From the source, since what `inspect.signature` prints differs between Pythons and libraries.
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(getattr(edgehaul, name)))).body
    yield f"### edgehaul.{name}"
    yield _code("python", _stub(definition))


def _stub(node: Any) -> str:
    """A definition without its code and its private members."""
    docstring = ast.get_docstring(node)
    body = ['"""' + docstring + ("\n" if "\n" in docstring else "") + '"""'] if docstring else []
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        head = f"class {node.name}({bases}):" if bases else f"class {node.name}:"
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
                body.append(ast.unparse(member))
            elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                body.append("\n" + _stub(member))
            elif isinstance(member, ast.Expr) and member is not node.body[0]:
                body.append(f'"""{inspect.cleandoc(ast.literal_eval(member.value))}"""')
    else:
        head = _signature(node)
    marks = "".join(f"@{ast.unparse(decorator)}\n" for decorator in node.decorator_list)
    return marks + head + ("\n" + textwrap.indent("\n".join(body), "    ") if body else " ...")


def _signature(node: ast.FunctionDef) -> str:
    each = [argument.replace("=", " = ", 1) for argument in re.split(r", (?=\*|\w+: )", ast.unparse(node.args))]
    result = f" -> {ast.unparse(node.returns)}:" if node.returns else ":"
    if len(line := f"def {node.name}({', '.join(each)}){result}") <= _WIDTH:
        return line
    return "\n".join([f"def {node.name}(", *(f"    {argument}," for argument in each), f"){result}"])


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---|---|", *(f"| {line} |" for line in lines[1:])])


def _code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
