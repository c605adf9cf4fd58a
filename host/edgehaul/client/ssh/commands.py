"""Commands on the device. Every argument is quoted, both streams are drained, and each has a deadline."""

from __future__ import annotations

import select
import shlex
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

import paramiko

from edgehaul.client.ssh.connection import SSH_FAILURES
from edgehaul_core.endpoint import ANSWER_MARK, INSTALL_FOLDER, find_answer
from edgehaul_core.errors import InstallError, NotFoundError, TimedOutError, UnreachableError

SILENCE_S = 8.0
"""A device is considered dead if it sends nothing, accepts no data and responds to no ping for this long."""
_PING_INTERVAL_S = 2.0
_KEPT_BYTES = 2**20
_NOT_FOUND = 127


def agent_command(name: str) -> list[str]:
    return ["sh", "-c", f'exec "$HOME"/{INSTALL_FOLDER}/current/agent "$@"', "sh", name]


def script_command(python: str, script: bytes, *arguments: str) -> list[str]:
    """Return a command that reads `script` from standard input and runs it. The script gets the remaining input."""
    return [python.removeprefix("~/"), "-c", f"import sys; exec(sys.stdin.buffer.read({len(script)}))", *arguments]


def ask(
    transport: paramiko.Transport, command: Sequence[str], timeout_s: float, stdin: Iterable[bytes] = ()
) -> dict[str, Any]:
    """Run one of Edgehaul's commands to completion, and return its JSON response."""
    with closing(RemoteCommand(transport, command, timeout_s, stdin)) as running:
        return running.answer(to_the_end=True)


class RemoteCommand:
    """With no `stdin`, the input stays open, and the caller may use `channel` once the command has responded."""

    def __init__(
        self, transport: paramiko.Transport, command: Sequence[str], timeout_s: float, stdin: Iterable[bytes] | None
    ) -> None:
        self._transport = transport
        self._program = command[0]
        self._timeout_s = timeout_s
        self._heard_at = time.monotonic()
        self._settled = threading.Event()
        self._went_silent = False
        self._input_failure: Exception | None = None
        self._output, self._errors = bytearray(), bytearray()
        threading.Thread(target=self._ping, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self.channel = transport.open_session()
            self.channel.exec_command(shlex.join(command))
        except SSH_FAILURES as error:
            self._settled.set()
            raise UnreachableError(f"SSH could not start a command on the device: {error}") from error
        if stdin is not None:
            threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()

    def answer(self, *, to_the_end: bool = False) -> dict[str, Any]:
        """Return the command's line of JSON.

        Raise the error that it reports, or one that says why there was no line.
        """
        deadline = time.monotonic() + self._timeout_s
        try:
            while not self._drain() and (to_the_end or find_answer(bytes(self._output)) is None):
                if time.monotonic() > deadline:
                    raise TimedOutError(f"a command on the device did not end within {self._timeout_s:g} s")
        finally:
            self._settled.set()
        answer = find_answer(bytes(self._output))
        if answer is None:
            raise self._input_failure or self._failure()
        return answer

    def after_answer(self) -> bytes:
        """Return the output that was read after the line of JSON."""
        return bytes(self._output).partition(b"\n")[2]

    def close(self) -> None:
        self._settled.set()
        with suppress(*SSH_FAILURES):
            self.channel.close()

    def _drain(self) -> bool:
        """Wait briefly, and read the available output. Return True once the command has ended."""
        channel = self.channel
        ended = channel.closed or (channel.eof_received and channel.exit_status_ready())
        if not channel.recv_ready() and not channel.recv_stderr_ready():
            # Unlike select, poll accepts the high descriptor numbers of a host with many devices.
            waiting = select.poll()
            waiting.register(channel.fileno(), select.POLLIN)
            waiting.poll(100)
        for ready, receive, kept in (
            (channel.recv_ready, channel.recv, self._output),
            (channel.recv_stderr_ready, channel.recv_stderr, self._errors),
        ):
            if ready():
                kept += receive(_KEPT_BYTES)
                self._heard_at, ended = time.monotonic(), False
                start = kept.find(ANSWER_MARK.encode())
                kept[:] = kept[start : start + _KEPT_BYTES] if start >= 0 else kept[-_KEPT_BYTES:]
        return bool(ended)

    def _failure(self) -> Exception:
        if self._went_silent or not self._transport.is_active():
            return UnreachableError("the SSH connection went dead in the middle of a command")
        said = " ".join(self._errors.decode(errors="replace").strip().splitlines()[-2:])[-400:]
        if self.channel.exit_status == _NOT_FOUND and self._program == "sh":
            return NotFoundError(f"no working agent is installed there ({said})", hint="Run `deploy agent install`.")
        if self.channel.exit_status == _NOT_FOUND:
            hint = "Install Python 3.9 or later there, or name it with --python or the device's `python` key."
            return InstallError(f"the device has no {self._program}", hint=hint)
        return InstallError(f"a command on the device failed with status {self.channel.exit_status}: {said}")

    def _feed(self, stdin: Iterable[bytes]) -> None:
        try:
            complete = all(map(self._send, stdin))
        except Exception as error:  # noqa: BLE001  `answer` raises it in the caller's thread.
            self._input_failure = error
            self.close()
        else:
            with suppress(*SSH_FAILURES):
                if complete:
                    self.channel.shutdown_write()

    def _send(self, block: bytes) -> bool:
        with suppress(*SSH_FAILURES):
            while block and (sent_bytes := self.channel.send(block)):
                block, self._heard_at = block[sent_bytes:], time.monotonic()
        return not block

    def _ping(self) -> None:
        with suppress(*SSH_FAILURES):
            while not self._settled.wait(_PING_INTERVAL_S) and self._transport.is_active():
                self._transport.global_request("keepalive@openssh.com")
                self._heard_at = time.monotonic()

    def _watch(self) -> None:
        while not self._settled.wait(0.25):
            if time.monotonic() - self._heard_at > SILENCE_S:
                self._went_silent = True
                self._transport.close()
                return
