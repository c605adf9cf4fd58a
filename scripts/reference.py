"""Writes docs/reference.md from the command line's declarations and the public API's source."""

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parent))

import typer
from keyword_types import keywords

import edgehaul
from compatibility.surface import api
from edgehaul.cli import app
from edgehaul.cli.examples import examples_of
from edgehaul_core.options import Option, options_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_PROPERTIES = {"property", "cached_property"}
_HEAD = """# Reference

`make reference` writes this page from the code. [Commands](commands.md) explains exit codes, JSON and completion.
The [Python API](#python-api) follows the commands."""
_API = """Each name is imported from `edgehaul`, as is `__version__`. A member that is not shown here is not public.

| In a signature | Means |
|---|---|
| `StrPath` | a `str` or a `Path` |
| `Samples` | a [file or folder of samples](samples.md), arrays by tensor name, or a list of such mappings |
| `OnProgress` | a function of one `Progress`; the default, `silent`, does nothing |
| `OnDeviceProgress` | a function of a device's name and its `Progress` |
| `PushKeywords`, `ReleaseKeywords` | the [keywords](#keywords) of a push |"""
_KEYWORDS = """Every keyword is optional, and has the meaning of its flag in `deploy push`. `publish` takes the
`ReleaseKeywords`. `Device.push` and `roll_out` take the `PushKeywords`, which add the ones marked "Push only".

- Without `inputs`, the device runs generated samples. Without `expected`, its outputs must match those that `source`,
  or else the model itself, gives on this host. The default `tolerance` depends on the model's precision.
- A release that is pushed with `check=False` may replace one that was checked. `compile=False` sends the file as it is.
- Run options, such as `threads`, are stored in the release, and a back end refuses those that it cannot honour. A tuned
  file brings its own run options, samples and tolerance, which the keywords override.
- With `tune`, the device serves the variant that `Device.tune` finds.
- `bwlimit_bytes_per_s` is a number of bytes per second, and is not part of the release.
- `keys`, `plain_http` and `registry_ca` apply when the model is an `oci://` address, which means the tag's latest
  release. One of the public `keys`, by default this host's, must have signed it. Keywords that would change such a
  release are refused. `publish` has `plain_http` and `registry_ca` as parameters of its own."""


def commands(command: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    """`deploy` and everything under it, each with the words that name it."""
    command = command or typer.main.get_command(app)
    yield path, command
    for name in getattr(command, "commands", ()):
        yield from commands(command.get_command(None, name), f"{path} {name}".strip())


def page() -> str:
    found = dict(commands())
    index = [(f"[`{path}`](#deploy-{path.replace(' ', '-')})", _summary(found[path])) for path in found if path]
    names = sorted((name for name in edgehaul.__all__ if callable(getattr(edgehaul, name))), key=_api_order)
    parts = [
        _HEAD,
        "## Commands",
        _table(("Command", "Does"), index),
        *(part for path, command in found.items() for part in _command(path, command)),
        "## Python API",
        _API,
        *(part for name in names if not name.endswith("Error") for part in _public(name)),
        "### Keywords",
        _KEYWORDS,
        _table(("Keyword", "Meaning"), [(f"`{each.name}: {hint}`", _keyword(each)) for each, hint in keywords()]),
        "### Results",
        "Calls return these, which callers read and never construct. A later release may add fields.",
        _table(("Result", "Fields"), list(map(_result_row, sorted(api.results(), key=attrgetter("__name__"))))),
        "### Errors",
        "Each derives from `EdgehaulError`, which has a `message` and a `hint`, and also catches the rarer kinds.",
        _table(
            ("Error", "When"), [(f"`edgehaul.{n}`", getattr(edgehaul, n).__doc__) for n in names if n.endswith("Error")]
        ),
    ]
    formatter = [sys.executable, "-m", "ruff", "format", "--no-cache", "--stdin-filename", PAGE]
    return subprocess.check_output(formatter, input="\n\n".join(parts) + "\n", encoding="utf-8", timeout=60)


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


def _keyword(option: Option) -> str:
    flag = "" if option.label else f"{'False means ' * (option.default is True)}`{option.flag}`: "
    return flag + option.help + " Push only." * option.push_only


def _api_order(name: str) -> tuple[bool, bool, str]:
    return name[0].isupper(), name != "Device", name


def _public(name: str) -> Iterator[str]:
    yield f"### edgehaul.{name}"
    value = getattr(edgehaul, name)
    definition = _with_options(_definition(value), value) if is_dataclass(value) else _definition(value)
    yield _code("python", _stub(_with_values(definition, inspect.getmodule(value))))


def _with_options(definition: ast.ClassDef, kind: type) -> ast.ClassDef:
    """A declared option shows its default, followed by its flag and its help."""
    declared = {each.name: each for each in options_of(kind)}
    for node in list(definition.body):
        if isinstance(node, ast.AnnAssign) and (each := declared.get(ast.unparse(node.target))):
            node.value = ast.parse(repr(each.default), mode="eval").body
            definition.body.insert(definition.body.index(node) + 1, ast.Expr(ast.Constant(_keyword(each))))
    return definition


def _definition(value: Any) -> Any:
    # From the source, since what `inspect.signature` prints differs between Pythons and libraries.
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    return definition


def _is_public(method: str, owner: str) -> bool:
    """An option class is its fields, and only `connect` makes a Device."""
    return owner == "Prompts" or (owner == "Device" and not method.startswith("_"))


def _result_row(kind: type) -> tuple[str, str]:
    if issubclass(kind, Enum):
        return f"`{kind.__name__}`", f"One of the strings {', '.join(f'`{member.value}`' for member in kind)}."
    node = _definition(kind)
    inherited = [f"those of `{base.__name__}`" for base in kind.__bases__ if is_dataclass(base)]
    own = [f"`{name}: {ast.unparse(_WithoutOptional().visit(hint))}`" for name, hint in _public_fields(node)]
    return f"`{kind.__name__}`", " ".join([", ".join(inherited + own) + ".", *(ast.get_docstring(node) or "").split()])


def _public_fields(node: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    """With its properties."""
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            name, hint = ast.unparse(member.target), member.annotation
        elif isinstance(member, ast.FunctionDef) and _PROPERTIES & set(map(ast.unparse, member.decorator_list)):
            name, hint = member.name, member.returns
        else:
            continue
        if not name.startswith("_") and f"{node.name}.{name}" not in api.INTERNAL:
            yield name, hint


class _WithoutOptional(ast.NodeTransformer):
    """What runs on Python 3.9 writes `Optional[X]`."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        return ast.BinOp(node.slice, ast.BitOr(), ast.Constant(None)) if ast.unparse(node.value) == "Optional" else node


def _with_values(definition: Any, module: Any) -> Any:
    """A default that names a constant shows its value, since callers cannot import the name."""

    def shown(default: ast.expr | None) -> ast.expr | None:
        if not isinstance(default, ast.Name | ast.Attribute):
            return default
        value = attrgetter(ast.unparse(default))(module)
        if is_dataclass(value) and value == type(value)():
            return ast.Name(f"{type(value).__name__}()")
        return default if callable(value) else ast.parse(repr(value), mode="eval").body

    for node in ast.walk(definition):
        if isinstance(node, ast.arguments):
            node.defaults, node.kw_defaults = list(map(shown, node.defaults)), list(map(shown, node.kw_defaults))
    for node in definition.body if isinstance(definition, ast.ClassDef) else ():
        if isinstance(node, ast.AnnAssign):
            node.value = shown(node.value)
    return definition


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
            elif isinstance(member, ast.FunctionDef) and _is_public(member.name, node.name):
                body.append("\n" + _stub(member))
            elif isinstance(member, ast.Expr) and member is not node.body[0]:
                body.append(f'"""{inspect.cleandoc(ast.literal_eval(member.value))}"""')
    else:
        result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        head = f"def {node.name}({ast.unparse(node.args)}){result}:"
    marks = "".join(f"@{ast.unparse(decorator)}\n" for decorator in node.decorator_list)
    return marks + head + ("\n" + textwrap.indent("\n".join(body), "    ") if body else " ...")


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---|---|", *(f"| {line} |" for line in lines[1:])])


def _code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
