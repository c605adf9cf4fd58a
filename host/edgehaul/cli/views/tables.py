"""Tables that hold names too long for the terminal. A user copies a name, so none is broken into a column."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from edgehaul.cli import terminal

GAP = 2


def named_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], names: Collection[int] = (0,), columns: int | None = None
) -> None:
    """Where the table is wider than `columns`, or the terminal, the cells at `names` get a line above the others."""
    cells = [[terminal.text(value).plain for value in row] for row in rows]
    if not names or width_of(headings, cells) <= (columns or terminal.out.width):
        terminal.table(headings, cells)
        return
    widths = {index: width for index, width in enumerate(_widths(headings, cells)) if index not in names}

    def figures(row: Sequence[str]) -> str:
        return "".join(" " * GAP + row[index].ljust(width) for index, width in widths.items()).rstrip()

    terminal.say(figures(headings), "bold")
    for row in cells:
        terminal.say(": ".join(row[index] for index in names))
        terminal.say(figures(row))


def width_of(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    return sum(_widths(headings, rows)) + GAP * (len(headings) - 1)


def _widths(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(headings, *rows, strict=True)]


def check_cell(status: str | None, sample_kind: str | None) -> str | None:
    """Such as "passed (generated)"."""
    return f"{status} ({sample_kind})" if status and sample_kind else status
