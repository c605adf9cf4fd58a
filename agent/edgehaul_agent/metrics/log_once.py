"""A trouble that lasts is logged once."""

from __future__ import annotations

import logging
from typing import Optional

log = logging.getLogger(__name__)


class LogOnce:
    def __init__(self) -> None:
        self.standing: Optional[str] = None

    def make(self, text: str, kind: str = "") -> None:
        """Logs `text` unless the standing complaint is of the same `kind`, which is by default the text."""
        if self.standing != (kind or text):
            log.warning("%s", text)
        self.standing = kind or text

    def withdraw(self, text: str) -> None:
        if self.standing:
            log.info("%s", text)
        self.standing = None
