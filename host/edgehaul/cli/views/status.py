"""The fleet's table. What has no room as a column goes on lines under its device, so nothing is cut off."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.text import Text

from edgehaul.cli import terminal
from edgehaul.client.status import DeviceStatus
from edgehaul.fleet.monitoring.snapshot import STALE_S, WORST_FIRST, DeviceSnapshot, format_age, worst_first
from edgehaul_core.messages import SERVING, ModelStatus
from edgehaul_core.telemetry import GPU, LOAD_PERCENT, NPU, TEMPERATURE_C, Hardware, Telemetry
from edgehaul_core.text import printable

# A heading has two lines, to keep its column narrow.
_COLUMNS = _DEVICE, _STATE, _HARDWARE, _TEMP, _LOAD, _MEMORY, _DISK, _MODEL, _RATE, _P50, _P99, _ERRORS, _REASON = (
    ("", "DEVICE"),
    ("", "STATE"),
    ("", "HARDWARE"),
    ("TEMP", "C" if terminal.out.options.ascii_only else "°C"),
    ("ACCEL", "LOAD"),
    ("FREE", "MEM"),
    ("FREE", "DISK"),
    ("", "MODEL"),
    ("REQ", "/S"),
    ("P50", "MS"),
    ("P99", "MS"),
    ("ERR", "/MIN"),
    ("", "REASON"),
)
_WHERE_THERE_IS_ROOM = (_P50, _HARDWARE, _REASON)
_NUMBERS = (_TEMP, _LOAD, _MEMORY, _DISK, _RATE, _P50, _P99, _ERRORS)
_NARROWEST_NAME = 8

_Column = tuple[str, str]
_Row = dict[_Column, str]


@dataclass(frozen=True)
class _Entry:
    """One device: a row for each model, the first of which has the device's own cells."""

    rows: list[_Row]
    stale: bool
    troubled: bool


def show_fleet(snapshots: Sequence[DeviceSnapshot]) -> None:
    terminal.show(fleet_lines(snapshots, terminal.out.width))


def summary(snapshots: Sequence[DeviceSnapshot]) -> str:
    states = Counter(snapshot.state for snapshot in snapshots)
    counts = ", ".join(f"{states[state]} {state}" for state in WORST_FIRST if states[state])
    return f"{len(snapshots)} device{'s' * (len(snapshots) != 1)}" + (f": {counts}" if counts else "")


def fleet_lines(snapshots: Sequence[DeviceSnapshot], width: int, stale_s: float = STALE_S) -> list[Text]:
    """Worst first. Figures that are older than `stale_s`, or than a failed poll, are dim and give their age."""
    entries = [_entry(snapshot, stale_s) for snapshot in worst_first(snapshots)]
    widths, gap = _layout([row for entry in entries for row in entry.rows], width)
    headings = ({column: column[line] for column in _COLUMNS} for line in (0, 1))
    lines = [line for heading in headings for line in _row_lines(heading, widths, gap, "bold")]
    for entry in entries:
        for row in entry.rows:
            lines += _row_lines(row, widths, gap, "dim" if entry.stale else "")
        for column, mark, style in ((_REASON, "  ! ", "yellow" if entry.troubled else "dim"), (_HARDWARE, "  ", "dim")):
            words = "" if column in widths else entry.rows[0].get(column, "")
            parts = textwrap.wrap(words, max(width, 20), initial_indent=mark, subsequent_indent=" " * len(mark))
            lines += [Text(part, style) for part in parts]
    return lines


def _layout(rows: list[_Row], width: int) -> tuple[dict[_Column, int], int]:
    """The columns that fit with their widths, and the gap between them."""
    needed = {c: max(map(cell_len, [*c, *(row.get(c, "") for row in rows)])) for c in _COLUMNS}
    shown = {column for column in _COLUMNS if column not in _WHERE_THERE_IS_ROOM}

    def spare(gap: int) -> int:
        return width - sum(needed[column] + gap for column in shown) + gap

    for column in _WHERE_THERE_IS_ROOM:
        if spare(2) >= needed[column] + 2 and any(row.get(column) for row in rows):
            shown.add(column)
    gap = 2 if spare(2) >= 0 else 1
    while spare(gap) < 0 and needed[widest := max(_DEVICE, _MODEL, key=needed.__getitem__)] > _NARROWEST_NAME:
        needed[widest] -= 1
    return {column: needed[column] for column in _COLUMNS if column in shown}, gap


def _row_lines(row: _Row, widths: dict[_Column, int], gap: int, style: str) -> Iterator[Text]:
    folded = [_fold(row.get(column, ""), width) for column, width in widths.items()]
    for parts in zip_longest(*folded, fillvalue=""):
        line = Text()
        for (column, width), part in zip(widths.items(), parts, strict=True):
            padding, own = " " * (width - cell_len(part)), style == "dim" and column in (_DEVICE, _STATE, _REASON)
            cell = terminal.text(part, "" if own else style)
            line.append_text(Text.assemble(*((padding, cell) if column in _NUMBERS else (cell, padding)), " " * gap))
        line.rstrip()
        yield line


def _fold(cell: str, width: int) -> list[str]:
    if cell_len(cell) <= width:
        return [cell]
    return [part for line in textwrap.wrap(cell, width) for part in chop_cells(line, width)]


def _entry(snapshot: DeviceSnapshot, stale_s: float) -> _Entry:
    known = snapshot.last_good or DeviceStatus(snapshot.state, ())
    telemetry = known.telemetry or Telemetry()
    hottest, busiest = telemetry.highest(TEMPERATURE_C), telemetry.highest(LOAD_PERCENT, GPU, NPU)
    stale = snapshot.is_stale(stale_s)
    reasons = snapshot.status.reasons if snapshot.status else ()
    age = [f"its figures are {format_age(snapshot.age_s or 0)} old"] if stale else []
    rows = [_model_cells(model, marked=snapshot.simulated) for model in known.models] or [_model_cells(None)]
    rows[0] |= {
        _DEVICE: snapshot.name + " (sim)" * snapshot.simulated,
        _STATE: snapshot.state,
        _HARDWARE: ", ".join(["simulated"] * snapshot.simulated + _hardware(known.hardware)),
        _TEMP: f"{hottest.value:.0f}" if hottest else "-",
        _LOAD: f"{busiest.value:.0f}%" if busiest else "-",
        _MEMORY: _size(known.memory_available_bytes),
        _DISK: _size(known.disk_free_bytes),
        _REASON: "; ".join(text.rstrip(".") for text in (*age, *reasons, *_remarks(known, telemetry))),
    }
    return _Entry([{column: printable(cell) for column, cell in row.items()} for row in rows], stale, bool(reasons))


def _model_cells(model: ModelStatus | None, *, marked: bool = False) -> _Row:
    """`marked` says that the device is already shown as simulated."""
    row = dict.fromkeys((_MODEL, _RATE, _P99, _ERRORS), "-")
    if model:
        state = "" if model.state == SERVING else f" {model.state}"
        row[_MODEL] = f"{model.name} v{model.version}{state}{' (sim)' * (model.simulated and not marked)}"
    if model and (traffic := model.traffic):
        row |= {_RATE: _number(traffic.rate_hz), _P99: _number(traffic.p99_ms), _ERRORS: str(traffic.recent_failures)}
        row[_P50] = _number(traffic.p50_ms)
    return {_P50: "-"} | row


def _remarks(status: DeviceStatus, telemetry: Telemetry) -> Iterator[str]:
    """What is worth knowing, but does not degrade the device."""
    for model in status.models:
        if model.pushed_provider:
            yield f"{model.name} was pushed under {model.pushed_provider}, and now runs on {model.provider}"
        if probation := model.probation:
            yield f"{model.name} is on probation" + (f" for {format_age(probation.left_s)}" if probation.left_s else "")
    for followed in status.following:
        subject = f"{followed.model} follows" if followed.model else "follows"
        # Those two details say no more than their states.
        detail = f": {followed.detail}" if followed.detail and followed.state not in ("current", "held") else ""
        yield f"{subject} {followed.address} ({followed.state}{detail})"
    yield from (condition.text for condition in telemetry.conditions if not condition.degrading)
    if telemetry.age_s and telemetry.age_s > STALE_S:
        yield f"some readings are {format_age(telemetry.age_s)} old"


def _hardware(hardware: Hardware | None) -> list[str]:
    """The board, or for want of one the processor, and the accelerators."""
    if hardware is None:
        return []
    cores: Counter[str] = Counter()
    for group in () if hardware.board else hardware.cores:
        cores[group.name] += len(group.cores)
    accelerators = Counter(accelerator.name for accelerator in hardware.accelerators)
    counted = [f"{count} x {name}" if count > 1 else name for name, count in (cores + accelerators).items()]
    return [hardware.board, *counted] if hardware.board else counted


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 9.95 or not value else f"{value:.1f}" if value >= 0.095 else f"{value:.2f}"


def _size(size_bytes: int | None) -> str:
    if size_bytes is None:
        return "-"
    unit, factor = next(((u, f) for u, f in (("T", 1e12), ("G", 1e9)) if size_bytes >= f * 0.9995), ("M", 1e6))
    return _number(size_bytes / factor) + unit
