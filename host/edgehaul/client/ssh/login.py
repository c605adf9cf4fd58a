"""Logging in with keys, a password, or both if the server asks for both. Secrets stay in memory."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Destination
from edgehaul.client.ssh.identities import identities
from edgehaul_core.errors import AccessDeniedError

_BY_PASSWORD = {"password", "keyboard-interactive"}


def log_in(transport: paramiko.Transport, destination: Destination, prompts: Prompts) -> None:
    with ExitStack() as resources:
        _Login(transport, destination, Prompts() if destination.credentials.batch_mode else prompts, resources).run()


class _Login:
    def __init__(
        self, transport: paramiko.Transport, destination: Destination, prompts: Prompts, resources: ExitStack
    ) -> None:
        self._transport, self._destination, self._prompts = transport, destination, prompts
        self._locked: list[Path] = []
        self._keys = identities(destination.credentials, prompts, resources, self._locked)
        self._untried = list(destination.credentials.methods)
        self._accepted: list[str] = []
        self._refusals = 0

    def run(self) -> None:
        try:
            self._accepted = self._transport.auth_none(self._destination.user)
        except paramiko.BadAuthenticationType as refusal:
            self._accepted = refusal.allowed_types
        while not self._transport.is_authenticated():
            method = next((name for name in self._untried if name in self._accepted), None)
            if method is None:
                raise self._denial()
            if method == "publickey":
                self._try_key()
            else:
                self._try_password(method)

    def _try_key(self) -> None:
        if (key := next(self._keys, None)) is None:
            self._untried.remove("publickey")
        else:
            self._attempt(partial(self._transport.auth_publickey, self._destination.user, key))

    def _try_password(self, method: str) -> None:
        # A wrong password is sent only once, because servers lock an account after a few.
        self._untried = [name for name in self._untried if name not in _BY_PASSWORD]
        user = self._destination.user
        if not (password := self._prompts.secret(f"{self._destination}'s password")):
            return
        if method == "password":
            self._attempt(partial(self._transport.auth_password, user, password, fallback=False))
            return
        answers = iter([password])

        def answer(_title: str, _instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
            return [next(answers, "") for _ in questions]

        self._attempt(partial(self._transport.auth_interactive, user, answer))

    def _attempt(self, send: Callable[[], list[str]]) -> None:
        try:
            # After a partial success, the server names the methods that may come next.
            self._accepted = send()
        except paramiko.BadAuthenticationType as refusal:
            self._accepted = refusal.allowed_types
        except (paramiko.SSHException, OSError, EOFError) as error:
            if isinstance(error, paramiko.AuthenticationException) and self._transport.is_active():
                self._refusals += 1
            elif self._refusals:
                raise AccessDeniedError(
                    f"SSH did not let {self._destination} in, and hung up after {self._refusals + 1} attempts",
                    hint="Name the right key with IdentityFile, and set `IdentitiesOnly yes`.",
                ) from error
            else:
                raise

    def _denial(self) -> AccessDeniedError:
        hint = "Check the user's name, or put your key there with ssh-copy-id."
        if self._locked:
            hint = f"{self._locked[0]} needs its passphrase: type it at a terminal, or use ssh-add."
        elif set(self._accepted).isdisjoint(usable := self._destination.credentials.methods):
            hint = f"Edgehaul and the SSH configuration allow only: {', '.join(usable) or 'none'}."
        message = f"SSH did not let {self._destination} in; it takes {', '.join(self._accepted)}"
        return AccessDeniedError(message, hint=hint)
