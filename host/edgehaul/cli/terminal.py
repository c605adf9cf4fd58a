"""All printing. Text from files and devices is shown as text, never as markup or control codes."""

from __future__ import annotations

import io
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgehaul_core.errors import EdgehaulError, UsageError
from edgehaul_core.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_UNLIMITED_COLUMNS = 10_000
_WORD_STYLES = {
    **dict.fromkeys(["serving", "healthy", "passed"], "green"),
    **dict.fromkeys(["loading", "degraded", "skipped"], "yellow"),
    **dict.fromkeys(["failed", "unreachable"], "red"),
}


def _ready_streams() -> None:
    """A job may close a standard stream, and a locale may lack a letter. Neither should end a command."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _console(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNLIMITED_COLUMNS
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


_ready_streams()
out, err = _console(stderr=False), _console(stderr=True)
live_bars: list[Progress] = []
json_printed = threading.Event()


def text(value: object, style: str = "") -> Text:
    shown = "-" if value is None else printable(str(value))
    return Text(shown, style or _WORD_STYLES.get(shown, ""))


def say(line: str, style: str = "") -> None:
    out.print(text(line, style), soft_wrap=True)


def note(line: str) -> None:
    err.print(text(line, "dim"), soft_wrap=True)


def warn(line: str) -> None:
    err.print(text("warning: ", "yellow") + text(line), soft_wrap=True)


def complain(error: EdgehaulError, device: str | None = None) -> None:
    err.print(
        text("error: ", "bold red") + text(f"{device}: " if device else "") + text(error.message),
        soft_wrap=True,
    )
    if error.hint:
        err.print(text(f"  {error.hint}"), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With no headings, a list of labelled values."""
    grid = Table(box=None, pad_edge=False, show_header=bool(headings), header_style="bold")
    rows = list(rows)
    for heading in headings or [""] * len(rows[0]):
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(text, row))
    for line in out.render_lines(grid, pad=False):
        joined = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        joined.rstrip()
        out.print(joined, soft_wrap=True)


def show(lines: Iterable[Text]) -> None:
    """Lines that are laid out already, in one write."""
    out.print(Text("\n").join(lines), soft_wrap=True)


def print_json(document: Any, indent: int | None = 2) -> None:
    json_printed.set()
    print(json.dumps(document, indent=indent), flush=True)


@contextmanager
def paused() -> Iterator[None]:
    """Take the bars off the screen, so that they do not draw over a question."""
    with ExitStack() as resume:
        for live in live_bars:
            live.stop()
            resume.callback(live.start)
        yield


def agrees(question: str) -> bool | None:
    """None when there is nobody to answer."""
    err.print(text(f"{question} [y/N] "), end="", soft_wrap=True)
    answer = sys.stdin.readline()
    if not answer:
        err.print()
    return answer.strip().lower() in ("y", "yes") if answer else None


def confirm(question: str, yes: bool) -> None:
    """Return only if the user agrees to a removal, here or through --yes."""
    agreed = yes or agrees(question)
    if agreed is None:
        raise UsageError("nothing was removed, as nobody answered", hint="In a script, pass --yes.")
    if not agreed:
        raise EdgehaulError("nothing was removed")
