"""The questions that connecting to a device may need to ask the user."""

from __future__ import annotations


class Prompts:
    """The answers for an unattended program. A subclass can prompt a person."""

    def __init__(self, *, accept_host_key: bool = False) -> None:
        self._accept_host_key = accept_host_key

    def trusts(self, host: str, fingerprint: str) -> bool:
        """Whether to accept the key of a host that is not known yet. A changed key is never asked about."""
        return self._accept_host_key

    def secret(self, question: str) -> str | None:
        """Return a password or a passphrase, or None to go on without one."""
        return None
