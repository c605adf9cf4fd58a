"""Logs a lasting problem only once."""

from __future__ import annotations

import logging
from typing import Optional

log = logging.getLogger(__name__)


class LogOnce:
    def __init__(self) -> None:
        self.standing: Optional[str] = None

    def make(self, text: str, kind: str = "") -> None:
        """Log `text` unless the current problem is of the same `kind`, which defaults to the text."""
        if self.standing != (kind or text):
            log.warning("%s", text)
        self.standing = kind or text

    def withdraw(self, text: str) -> None:
        if self.standing:
            log.info("%s", text)
        self.standing = None
