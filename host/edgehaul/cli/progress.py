"""Progress on standard error: bars on a terminal, plain lines in a pipe."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich import progress as bars
from rich.console import RenderableType
from rich.text import Text

from edgehaul.cli import terminal
from edgehaul.common.progress import Progress
from edgehaul_core.files import format_size

_LINE_INTERVAL_S = 5.0
_LONGEST_INTERVAL_S = 120.0


class Display(Protocol):
    def update(self, device: str, progress: Progress) -> None: ...

    def finish(self, device: str) -> None: ...


@contextmanager
def showing_progress() -> Iterator[Display]:
    if not terminal.err.is_interactive:
        yield _Lines()
        return
    spinner = bars.SpinnerColumn("line" if terminal.err.options.ascii_only else "dots")
    columns = (spinner, _Step(), _WhileSending(bars.BarColumn(20)))
    figures = map(_WhileSending, (bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()))
    with bars.Progress(*columns, *figures, console=terminal.err, transient=True) as live:
        terminal.live_bars.append(live)
        try:
            yield _Bars(live)
        finally:
            terminal.live_bars.remove(live)


def _words(device: str, progress: Progress) -> str:
    return ": ".join(filter(None, (device, progress.step, progress.detail)))


class _Lines:
    """The longer a step lasts, the rarer its lines."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[str, float, float]] = {}

    def update(self, device: str, progress: Progress) -> None:
        if progress.is_warning:
            terminal.warn(_words(device, progress))
            return
        step, when, interval_s = self._last.get(device, ("", 0.0, 0.0))
        if step == progress.step and time.monotonic() - when < interval_s:
            return
        interval_s = min(interval_s * 1.5, _LONGEST_INTERVAL_S) if step == progress.step else _LINE_INTERVAL_S
        self._last[device] = (progress.step, time.monotonic(), interval_s)
        done = f" {format_size(progress.sent_bytes)} of" if progress.sent_bytes else ""
        amount = f"{done} {format_size(progress.total_bytes)}" if progress.total_bytes else ""
        terminal.note(_words(device, progress) + amount)

    def finish(self, device: str) -> None:
        """The result's own line follows."""


class _Bars:
    def __init__(self, live: bars.Progress) -> None:
        self._live = live
        self._lock = threading.Lock()
        self._tasks: dict[str, bars.TaskID] = {}

    def update(self, device: str, progress: Progress) -> None:
        if progress.is_warning:
            terminal.warn(_words(device, progress))
            return
        with self._lock:
            if device not in self._tasks:
                self._tasks[device] = self._live.add_task("", total=None)
        self._live.update(
            self._tasks[device],
            description=_words(device, progress),
            completed=progress.sent_bytes,
            total=progress.total_bytes or None,
            sending=bool(progress.total_bytes),
        )

    def finish(self, device: str) -> None:
        if device in self._tasks:
            self._live.remove_task(self._tasks[device])


class _Step(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return terminal.text(task.description)


class _WhileSending(bars.ProgressColumn):
    def __init__(self, column: bars.ProgressColumn) -> None:
        super().__init__()
        self._column = column

    def render(self, task: bars.Task) -> RenderableType:
        return self._column.render(task) if task.fields.get("sending") else Text()
