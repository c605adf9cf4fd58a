"""Runs `deploy` in a fork of a process that has imported its libraries already, which is most of a command's cost."""

import importlib
import json
import os
import queue
import subprocess
import sys
import tempfile
from pathlib import Path

_IMPORTED_AS_COMMANDS_RUN = (
    "edgehaul.cli.views.outputs",
    "edgehaul.cli.views.plans",
    "edgehaul.release.staged_model",
    "edgehaul.tools.run_samples",
    "edgehaul.fleet.apply",
    "edgehaul.doctor.checks",
    "edgehaul.tools.examples",
    "edgehaul.fleet.monitoring.monitor",
    "edgehaul.client.builder",
    "edgehaul_core.wire.inference",
    "tomlkit",
)
_idle = queue.SimpleQueue()


def run(arguments, stdin):
    """Like `subprocess.run` with captured text. The command gets this process's environment and folder."""
    try:
        server = _idle.get_nowait()
    except queue.Empty:
        clean = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "EDGEHAUL_TEST_FAULTS")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen([sys.executable, "-P", __file__], text=True, env=clean, **pipes)
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        request = [arguments, dict(os.environ), str(Path.cwd()), list(map(str, streams))]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        _idle.put(server)
        return subprocess.CompletedProcess(arguments, status, streams[1].read_text(), streams[2].read_text())


def _serve():
    import edgehaul_core  # noqa: F401, I001  Switches ONNX Runtime's telemetry off first.
    import onnx, paramiko, onnxruntime, typer  # noqa: E401, F401
    import edgehaul
    from edgehaul.cli import app
    from edgehaul.cli import main
    from edgehaul.cli import index

    for name in edgehaul.__all__:
        getattr(edgehaul, name)
    for module in (*map(index.module_of, index.COMMANDS), *_IMPORTED_AS_COMMANDS_RUN):
        importlib.import_module(module)
    # Typer imports its validators when it first parses a value.
    typer.main.get_command(app).get_command(None, "logs").make_context("logs", ["--lines", "1"])

    # Reading through sys.stdin would leave a buffer that the forks inherit.
    for line in os.fdopen(os.dup(0)):
        if child := os.fork():
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            continue
        sys.argv[1:], environment, folder, streams = json.loads(line)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        for number, path in enumerate(streams):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
        sys.exit(main())


if __name__ == "__main__":
    _serve()
