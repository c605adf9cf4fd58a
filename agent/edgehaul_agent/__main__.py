"""`python -m edgehaul_agent COMMAND --store FOLDER`. Every command except `serve` prints one line of JSON."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from pathlib import Path
from typing import Any

from edgehaul_agent import control
from edgehaul_agent.install.search_path import without_own_libraries
from edgehaul_agent.relay import relay
from edgehaul_core.endpoint import TRIAL_LINK, print_answer, running_pid, socket_path
from edgehaul_core.errors import ConfigError, EdgehaulError, UsageError, as_expected, error_to_data

# gRPC and numpy are imported only by the commands that need them, because every SSH connection starts a relay.


def serve(store: Path) -> None:
    """run the agent in the foreground"""
    # Workers are started by exec, so gRPC's fork handlers would only stall it.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    # Otherwise every refused handshake would be printed, without limit.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # NumPy does no heavy computing here, yet its BLAS would start a spinning thread for each core in every worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edgehaul_agent import memory_trim
    from edgehaul_core.grpc_import import import_synchronous_grpc

    memory_trim.tune_allocator()
    import_synchronous_grpc()
    from edgehaul_agent import daemon

    if (store.parent / TRIAL_LINK).is_symlink():
        from edgehaul_agent.install.installation import Installation

        launcher = Installation(store.parent).launcher_to_serve()
        if launcher.parent not in Path(__file__).resolve().parents:
            os.execve("/bin/sh", ["sh", str(launcher), "serve"], without_own_libraries(os.environ))
    _log_stray_failures()
    gc.freeze()
    daemon.serve(store)


def _log_stray_failures() -> None:
    """Log uncaught exceptions and warnings. Python would print them to `agent.out`, which has no size limit."""
    import logging
    import threading

    def record(failure: Any) -> None:
        logging.getLogger("edgehaul_agent").error("a background task failed", exc_info=failure.exc_value)

    threading.excepthook = sys.unraisablehook = record
    logging.captureWarnings(True)


def start(store: Path) -> None:
    """start the agent, and print its socket"""
    control.start(store)
    print_answer({"pid": running_pid(store), "socket": str(socket_path(store))})


def stop(store: Path) -> None:
    """end the agent"""
    print_answer({"pid": control.stop(store)})


def models(store: Path) -> None:
    """print each model's state, once none is loading"""
    from edgehaul_agent.rpc.self_check import settled_models

    print_answer({"models": {m.name: {"state": m.state, "failure": m.last_failure} for m in settled_models(store)}})


def attach(store: Path, start_first: bool = False) -> None:
    """carry gRPC between standard input and output and a running agent"""
    connection = control.connect(store, start_first=start_first)
    print_answer({})
    relay(connection)


def connect(store: Path) -> None:
    """start the agent, then attach"""
    attach(store, start_first=True)


def uninstall(store: Path) -> None:
    """remove the installed agent, its service and its models"""
    from edgehaul_agent.install.installation import Installation

    installation = Installation.of_this_user()
    if store != installation.store.resolve():
        raise UsageError(f"{store} is not the installed agent's store, which is {installation.store}")
    installation.remove()
    print_answer({})


def _require_linux() -> None:
    if sys.platform != "linux":
        raise ConfigError(
            f"the agent runs only on Linux, and this machine runs {sys.platform}",
            hint="Use a Linux device: `deploy device add NAME user@host` adds one.",
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m edgehaul_agent", description="The Edgehaul agent.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (serve, start, stop, models, attach, connect, uninstall):
        options = commands.add_parser(command.__name__, help=command.__doc__)
        options.add_argument("--store", type=Path, required=True, help="the folder of models and their history")
        options.set_defaults(command=command)
    arguments = parser.parse_args()
    try:
        _require_linux()
        arguments.command(arguments.store.resolve())
    except (EdgehaulError, OSError) as failure:
        if arguments.command is serve:
            sys.exit(str(failure))
        print_answer({"error": error_to_data(as_expected(failure))})
        sys.exit(1)


if __name__ == "__main__":
    main()
