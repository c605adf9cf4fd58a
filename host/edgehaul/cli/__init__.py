"""The `deploy` command: parse, call the API, render."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from edgehaul import __version__
from edgehaul.cli import terminal
from edgehaul.cli.commands import (
    access,
    agent,
    apply,
    compare,
    dashboard,
    devices,
    doctor,
    example,
    files,
    health,
    kernels,
    models,
    profile,
    push,
    rollouts,
    tune,
)
from edgehaul.cli.reporting import exit_code_for
from edgehaul_core.errors import as_expected

_INTERRUPTED = 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (
    push,
    rollouts,
    apply,
    dashboard,
    profile,
    compare,
    tune,
    files,
    models,
    health,
    doctor,
    kernels,
    access,
):
    app.add_typer(commands.app)
app.add_typer(devices.app, name="device")
app.add_typer(agent.app, name="agent")
app.add_typer(example.app, name="example")


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"edgehaul {__version__}")
        raise typer.Exit


@app.callback()
def deploy(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Put a model on a device and prove that it works there.

    A push ends with the new model checked on that very device, or with the old one still serving.
    """


def main() -> None:
    """The one handler that turns a failure into a message and an exit code."""
    # gRPC would print each failed handshake beside our own account of it.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # What the imports made lives to the end. Scanning it in every collection, and again at exit, is wasted.
    gc.freeze()
    try:
        app(prog_name="deploy")
    except SystemExit as leaving:
        if leaving.code == _INTERRUPTED:
            terminal.warn("interrupted; each device serves what it did, or a release that had passed its check")
            # Threads may be inside a runtime, which would abort the interpreter's own shutdown.
            # Its exit functions still remove their temporary folders.
            atexit._run_exitfuncs()
            os._exit(_INTERRUPTED)
        raise
    except Exception as failure:  # noqa: BLE001
        error = as_expected(failure)
        terminal.complain(error)
        if "--json" in sys.argv:
            terminal.print_json({"ok": False, "error": str(error), "devices": []})
        sys.exit(exit_code_for([error]))
