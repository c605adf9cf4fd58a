"""The answer to a Tab. Typer installs the shells' scripts and finds the candidates; here they are quoted.

Typer itself hands bash a name unquoted, and zsh one whose quotes and backslashes its `eval` misreads.
"""

from __future__ import annotations

import logging
import os
import re
import shlex
from contextlib import suppress
from typing import Any

from typer._completion_classes import BashComplete, FishComplete, ZshComplete

_QUOTES = ("'", '"')


class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        *before, current = _typed()
        # Bash makes three words of --device=NAME.
        return [_unquoted(word) for word in before if word != "="], _unquoted(current)

    def format_completion(self, item: Any) -> str:
        """Bash inserts this as it is, after any quote that the user has opened, and then closes that quote."""
        opened = _typed()[-1][:1]
        if opened not in _QUOTES:
            return re.sub(r"[^\w.,+/-]", r"\\\g<0>", item.value)
        # Globbing would see a bare * or ?, and history a !, so each special character steps outside the quotes.
        return re.sub(r"[^\w.,+/ -]", rf"{opened}\\\g<0>{opened}", item.value) + opened


class _Zsh(ZshComplete):
    def complete(self) -> str:
        items = self.get_completions(*self.get_completion_args())
        # The script splits this at spaces before it evaluates it.
        words = [shlex.quote(item.value).replace(" ", r"'$'\x20''") for item in items]
        return f"compset -P '--*='; compadd -- {' '.join(words)}" if words else "_files"


class _Fish(FishComplete):
    def format_completion(self, item: Any) -> str:
        """Fish quotes for itself, but matches the whole of --device=NAME."""
        flag = re.match(r"--[\w-]+=", self.get_completion_args()[1])
        return (flag[0] if flag else "") + super().format_completion(item)


SHELLS: dict[str, type[_Bash | _Zsh | _Fish]] = {"complete_bash": _Bash, "complete_zsh": _Zsh, "complete_fish": _Fish}


def answer(command: Any, variable: str) -> str:
    """For the shell that the environment's `variable` names."""
    logging.disable()  # A warning would land in the middle of the user's line.
    with suppress(OSError):
        os.setsid()  # With no terminal, an SSH proxy command cannot ask for a password.
    return SHELLS[os.environ[variable]](command, {}, "deploy", variable).complete()


def _typed() -> list[str]:
    """Bash's words after `deploy`, up to the one at the cursor."""
    return [*os.environ["COMP_WORDS"].split("\n"), ""][1 : int(os.environ["COMP_CWORD"]) + 1]


def _unquoted(word: str) -> str:
    for closing in ("", *_QUOTES):
        with suppress(ValueError):
            return "".join(shlex.split(word + closing))
    return word
