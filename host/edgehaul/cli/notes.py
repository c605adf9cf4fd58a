"""Shows the library's log records, which report long work that has no progress display of its own."""

from __future__ import annotations

import logging


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from edgehaul.cli import terminal

        terminal.note(record.getMessage())


_HANDLER = _NoteHandler()


def show_notes() -> None:
    logger = logging.getLogger("edgehaul.toolchains")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
