"""`python -m edgehaul_agent serve|start|stop --store FOLDER`. `start` and `stop` answer in JSON."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from edgehaul_agent import control
from edgehaul_core.endpoint import running_pid, socket_path
from edgehaul_core.errors import EdgehaulError


def main() -> None:
    parser = argparse.ArgumentParser("python -m edgehaul_agent", description="The Edgehaul agent.")
    parser.add_argument(
        "command", choices=["serve", "start", "stop"], help="serve in the foreground, start detached, or stop"
    )
    parser.add_argument("--store", type=Path, required=True, help="the folder of models and their history")
    arguments = parser.parse_args()
    store = arguments.store.resolve()
    try:
        if arguments.command == "serve":
            # Workers are started by exec, so gRPC's fork handlers would only stall it.
            os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
            from edgehaul_agent.daemon import serve

            serve(store)
        elif arguments.command == "start":
            control.start(store)
            print(json.dumps({"pid": running_pid(store), "socket": str(socket_path(store))}))
        else:
            print(json.dumps({"pid": control.stop(store)}))
    except (EdgehaulError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
