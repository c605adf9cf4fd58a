"""The agent's log: JSON lines in two files of bounded size."""

from __future__ import annotations

import json
import logging
import logging.handlers
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Optional

from edgehaul_core.messages import LogLine
from edgehaul_core.serialization import from_data, to_data

MAX_FILE_BYTES = 2**20
MAX_LINE_CHARACTERS = 16_000


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        model, text = getattr(record, "model", None), super().format(record)
        if len(text) > MAX_LINE_CHARACTERS:
            # Keep the end too, because a traceback names its cause last.
            text = f"{text[: MAX_LINE_CHARACTERS // 2]} [...] {text[-MAX_LINE_CHARACTERS // 2 :]}"
        return json.dumps(to_data(LogLine(record.created, record.levelname.lower(), model, text)))


class AgentLog:
    def __init__(self, store: Path) -> None:
        self._path = store / "agent.log"

    def handler(self) -> logging.Handler:
        handler = logging.handlers.RotatingFileHandler(self._path, maxBytes=MAX_FILE_BYTES, backupCount=1)
        handler.setFormatter(_JsonFormatter())
        return handler

    def tail(self, count: int, model: Optional[str]) -> list[LogLine]:
        lines: deque[LogLine] = deque(maxlen=count)
        for path in (self._path.with_suffix(".log.1"), self._path):
            with suppress(FileNotFoundError), path.open("rb") as file:
                for text in file:
                    # A power cut or a full disk can leave an incomplete line.
                    with suppress(ValueError):
                        line = from_data(LogLine, json.loads(text), skip_unknown=True)
                        if model in (None, line.model):
                            lines.append(line)
        return list(lines)
