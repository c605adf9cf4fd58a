"""The parser's complaints, in the form of every other failure."""

from __future__ import annotations

from typing import Any

import typer

from edgehaul_core.errors import UsageError
from edgehaul_core.suggestions import suggest

# Typer exports this subclass of the parser's usage error, but not that error itself.
_PARSER_ERROR: Any = typer.BadParameter.__base__


def as_usage_error(failure: Any) -> UsageError | None:
    """None unless the parser raised `failure`."""
    if isinstance(failure, typer.Abort):
        return UsageError("standard input ended before the question was answered")
    if not isinstance(failure, _PARSER_ERROR):
        return None
    command = failure.ctx.command_path if failure.ctx else "deploy COMMAND"
    see_help = f"`{command} --help` lists the options."
    if not hasattr(failure, "possibilities"):
        message = failure.format_message().rstrip(".")
        return UsageError(message[:1].lower() + message[1:], hint=see_help)
    message, flag = f"`{command}` has no option {failure.option_name}", failure.option_name
    if hasattr(failure.ctx and failure.ctx.command, "commands") and flag == "--json":
        return UsageError(message, hint=f"Put it after the command: `{command} COMMAND --json`.")
    return UsageError(message, hint=f"{suggest(flag, failure.possibilities or ())} {see_help}".strip())
