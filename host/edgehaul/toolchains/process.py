"""A child process whose output is read line by line, under a deadline."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from edgehaul_core.errors import TimedOutError
from edgehaul_core.text import printable

_KEPT_BYTES = 64 * 1024


class ToolProcess:
    """Standard output and standard error arrive as one stream. `log` holds its end."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin and child.stdout
        self._child, self._input, self._output = child, child.stdin, child.stdout
        self._pending, self._log = b"", b""

    @property
    def log(self) -> str:
        return self._log.decode(errors="replace")

    @property
    def succeeded(self) -> bool:
        return self._child.returncode == 0

    def last_words(self) -> str:
        """The end of the output, for the message about a process that has ended."""
        code = self._child.returncode or 0
        words = printable(" ".join(" ".join(self.log.strip().splitlines()[-3:]).split())[-500:])
        ending = f"it was ended by signal {-code}" if code < 0 else f"it ended with code {code}"
        return f"{words} ({ending})" if words and code < 0 else words or ending

    def send(self, line: str) -> None:
        """Write a short line. If the process has ended, `lines` shows that."""
        with suppress(BrokenPipeError):
            self._input.write(f"{line}\n".encode())

    def lines(self, deadline_s: float, overdue: TimedOutError) -> Iterator[str]:
        """Yield lines until the process ends. Raises `overdue` once `time.monotonic` passes `deadline_s`."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            while True:
                while b"\n" in self._pending:
                    line, _, self._pending = self._pending.partition(b"\n")
                    yield line.decode(errors="replace")
                left_s = deadline_s - time.monotonic()
                if left_s <= 0 or not selector.select(left_s):
                    raise overdue
                if not (chunk := self._output.read(_KEPT_BYTES)):
                    break
                self._pending, self._log = self._pending[-_KEPT_BYTES:] + chunk, (self._log + chunk)[-_KEPT_BYTES:]
        try:
            self._child.wait(max(deadline_s - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise overdue from None

    def wait(self, deadline_s: float, overdue: TimedOutError) -> None:
        for _ in self.lines(deadline_s, overdue):
            pass


@contextmanager
def running(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str], lock: int
) -> Iterator[ToolProcess]:
    """Start `command` in `folder`, and kill it with its children on leaving.

    It inherits the descriptor `lock`, which therefore stays locked if the process outlives a killed Edgehaul.
    """
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=variables,
        pass_fds=[lock],
        start_new_session=True,
    ) as child:
        try:
            yield ToolProcess(child)
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
