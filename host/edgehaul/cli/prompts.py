"""Asking the person at the terminal about host keys and secrets."""

from __future__ import annotations

import getpass
import sys
import threading

from edgehaul.cli import terminal
from edgehaul.client.prompts import Prompts
from edgehaul_core.text import printable


class TerminalPrompts(Prompts):
    """One question at a time, and each secret only once, however many devices want it."""

    def __init__(self, *, accept_host_key: bool = False) -> None:
        super().__init__(accept_host_key=accept_host_key)
        self._lock = threading.Lock()
        self._secrets: dict[str, str] = {}

    def trusts(self, host: str, fingerprint: str) -> bool:
        if super().trusts(host, fingerprint):
            terminal.note(f"accepted the host key of {host}: {fingerprint}")
            return True
        with self._lock, terminal.paused():
            return sys.stdin.isatty() and bool(terminal.agrees(f"{host} is new. Its key is {fingerprint}. Trust it?"))

    def secret(self, question: str) -> str | None:
        with self._lock:
            if question not in self._secrets and sys.stdin.isatty():
                with terminal.paused():
                    self._secrets[question] = getpass.getpass(f"{printable(question)}: ")
            return self._secrets.get(question)
