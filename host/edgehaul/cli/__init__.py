"""The `deploy` command: parse, call the API, render."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from edgehaul import __version__
from edgehaul.cli.index import COMMANDS, LazyGroup, module_of
from edgehaul.cli.usage_errors import as_usage_error
from edgehaul_core.errors import CancelledError, EdgehaulError, as_expected
from edgehaul_core.grpc_import import import_synchronous_grpc

# `--help` needs only Typer, so what prints is imported where it is used.

_INTERRUPTED = 130
_COMPLETING = "_DEPLOY_COMPLETE"

app = typer.Typer(cls=LazyGroup, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"edgehaul {__version__}")
        raise typer.Exit


@app.callback()
def deploy(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Put a model on a device and prove that it works there.

    A push ends with the new model checked on that very device, or with the old one still serving.
    """
    from edgehaul.cli.notes import show_notes

    show_notes()


def main() -> None:
    """The one handler that turns a failure into a message and an exit code."""
    # gRPC would print each failed handshake beside our own account of it.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # A job that is cancelled ends as after Ctrl-C: with its document printed and its temporary folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if _COMPLETING in os.environ:
            _complete()
        _import_command(sys.argv[1:2])
        code = app(prog_name="deploy", standalone_mode=False)
    except KeyboardInterrupt:
        code = _INTERRUPTED  # Before any command began: Typer turns a later one into this code.
    except Exception as failure:  # noqa: BLE001
        code = _report(as_usage_error(failure) or as_expected(failure))
    finally:
        gc.freeze()  # Commands import more as they run.
    if code == _INTERRUPTED:
        _leave_interrupted()
    sys.exit(code)


def _import_command(words: list[str]) -> None:
    """What imports make lives to the end. Scanning it in every collection, and again at exit, is wasted."""
    gc.disable()
    for name in COMMANDS.keys() & words:
        import_synchronous_grpc()
        import_module(module_of(name))
    gc.freeze()
    gc.enable()


def _complete() -> None:
    from edgehaul.cli import completion

    if os.environ[_COMPLETING] in completion.SHELLS:
        gc.disable()
        typer.echo(completion.answer(typer.main.get_command(app), _COMPLETING))
        _leave_at_once(0)


def _leave_interrupted() -> None:
    from edgehaul.cli import terminal

    error = CancelledError("interrupted; each device serves what it did, or a release that had passed its check")
    terminal.warn(error.message)
    _answer_in_json(error)
    _leave_at_once(_INTERRUPTED)


def _leave_at_once(code: int) -> None:
    # Threads may be inside a runtime or wait on a dead device, which would abort or stall the interpreter's shutdown.
    # Its exit functions still remove their temporary folders.
    atexit._run_exitfuncs()
    os._exit(code)


def _report(error: EdgehaulError) -> int:
    from edgehaul.cli import reporting, terminal

    terminal.complain(error)
    _answer_in_json(error)
    return reporting.exit_code_for([error])


def _answer_in_json(error: EdgehaulError) -> None:
    from edgehaul.cli import reporting, terminal

    if "--json" in sys.argv and not terminal.json_printed.is_set():
        terminal.print_json({**reporting.verdict_of(error), "devices": []})
