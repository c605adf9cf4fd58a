"""Runs every command with `--json` against a real agent, and notes what came back.

EDGEHAUL_HOME and EDGEHAUL_DEVICES must name empty folders, and the caller ends the agents.
"""

import json
import os
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from typer.testing import CliRunner

import edgehaul
from compatibility.surface import documents
from compatibility.surface.commands import commands
from edgehaul.cli import app
from edgehaul.doctor import test_models
from edgehaul.fleet.dashboard.app import _PAGES
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.state.home import Home
from edgehaul.toolchains.specs import TOOLCHAINS
from support import models, om_files, vision
from support.board import INTERRUPTIBLE_DEPLOY, deploy, wait_until
from support.machine import free_port
from support.registry import Registry
from support.sessions import session_of
from support.toolchains import TINY, without_network

_MEMBERS = {"devices": "board", "models": "net", "rollouts": "last", "sessions": "last"}


class Tour:
    def __init__(self, folder):
        self.facts, self.folder = set(), folder
        self.devices, self.metrics_port = Path(os.environ["EDGEHAUL_DEVICES"]), None
        self.old, self.new = (models.scaling(folder / str(factor) / "net.onnx", factor) for factor in (2, 3))
        self._names = {words for words, _ in commands()}

    def run(self, line, *more, case="", expect=0):
        """`line` is split at spaces. `case` tells apart the forms of a command that answer with other keys."""
        words = line.split()
        done = CliRunner().invoke(app, [*words, *map(str, more), "--json"], catch_exceptions=False)
        assert done.exit_code == expect, done.output
        name = next(name for count in (2, 1) if (name := " ".join(["deploy", *words[:count]])) in self._names)
        return self.note(f"{name} {case}".strip(), json.loads(done.stdout))

    def note(self, subject, document):
        self.facts |= documents.facts(subject, document)
        return document


def local_facts(folder):
    tour = Tour(folder)
    # A port that is bound and not listened on stays ours, and refuses every caller.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        (tour.devices / "away.toml").write_text(f'address = "127.0.0.1:{reserved.getsockname()[1]}"')
        for leg in (_files, _models, _pictures, _measuring, _fleets, _watching, _access, _failures, _parting):
            leg(tour)
    return tour.facts


def registry_facts(folder):
    tour = Tour(folder)
    with Registry(folder / "registry") as registry:
        tag = registry.address()
        tour.run("publish", tour.old, tag)
        tour.run("promote --to next", tag)
        tour.run("follow -d local", tag, case="ADDRESS")
        tour.run("follow -d local")
        tour.run("unfollow -d local")
    return tour.facts


def _files(tour):
    folder = tour.folder
    tour.run("compile", tour.old, "-o", folder / "net.ort")
    tour.run("convert --opset 18 --model", tour.old, "-o", folder / "converted.onnx")
    tour.run("example vdsr -o", folder / "vdsr.onnx")
    tour.run("kernels", tour.old)
    tour.run("key")
    (folder / "net.tflite").write_bytes(test_models.BY_FORMAT["tflite"]()[0])
    for path in (tour.old, folder / "net.ort", folder / "net.tflite", om_files.write_om(folder / "net.om")):
        tour.run("inspect", path, case=f"FILE{path.suffix}")
    # The libraries would come from a package index.
    with mock.patch("edgehaul.install.archives.fetch_wheels", side_effect=lambda plan, work: work):
        tour.run("agent bundle -o", folder / "agent.tar.gz")
    with mock.patch.dict(TOOLCHAINS, tiny=TINY), mock.patch.dict(os.environ, without_network(folder)):
        for line in ("install tiny", "list", "remove tiny"):
            tour.run(f"toolchain {line}")


def _models(tour):
    tour.run("device add board")
    tour.metrics_port = free_port()
    (tour.devices / "board.toml").write_text(f'groups = ["line"]\nmetrics_address = "127.0.0.1:{tour.metrics_port}"')
    tour.run("agent install -d board")
    # With a name, an entry is a whole DeviceConfig, whose annotations give the types of the keys that are null here.
    named = {"devices": [entry | {"name": ""} for entry in tour.run("device list")["devices"]]}
    tour.facts |= documents.facts("deploy device list", named) - {"deploy device list: devices[].name is string"}
    tour.run("push -d board --threads 1", tour.old)
    with edgehaul.connect("board") as board:
        board.run("net", {"x": models.X})
    tour.run("capture net -d board -o", tour.folder / "captured")
    tour.run("push -d board --canary 1", tour.new, case="--canary")
    tour.run("inspect -d board", tour.old, case="--device")
    tour.run("kernels -d board", tour.old, case="--device")
    tour.run("run net -d board -o", tour.folder / "y.npz")
    for line in ("describe net", "history net", "unload net", "rollback net", "load net", "list", "reset", "logs"):
        tour.run(f"{line} -d board")
    tour.run("doctor -d board")
    tour.run("doctor -d board --full --backend litert", case="--full")
    tour.run("doctor -d away", case="of a broken device", expect=3)


def _pictures(tour):
    model = models.save(tour.folder / "colours.onnx", vision.COLOURS, w=np.eye(3, dtype=np.float32))
    (data := tour.folder / "val/0").mkdir(parents=True)
    Image.new("RGB", (8, 8), vision.RED).save(data / "red.png")
    tour.run("push -d board --task classify", model, "--data", data.parent, case="--data")
    tour.run("predict colours -d board", data)
    tour.run("evaluate colours -d board --data", data.parent)
    tour.run("remove colours -d board --yes")


def _measuring(tour):
    np.savez(samples := tour.folder / "x.npz", x=models.X)
    tour.run(
        "tune -d board --max-candidates 1 --time-limit 0.001",
        tour.old,
        "--inputs",
        samples,
        "-o",
        tour.folder / "tuned.onnx",
    )
    tour.run("compare net -d board --layers --source", tour.old)
    # Which layers have moved is a matter of chance in a real session, and not in these.
    store = SessionStore(Home.from_environment())
    tour.run("sessions compare", *(store.add(session_of(ms)).id for ms in (10.0, 20.0)))
    tour.run("sessions compare 1 2 --max-slowdown 1", expect=1)
    tour.run("profile net -d board --runs 30 --warm-up 0")
    tour.run("sessions show last")
    tour.run("profile net -d board --runs 30 --warm-up 0 --no-layers --against last", case="--against")
    tour.run("sessions list")


def _fleets(tour):
    (fleet := tour.folder / "fleet.toml").write_text('[[model]]\nfile = "2/net.onnx"\nthreads = 1\ngroups = ["line"]')
    tour.run("apply", fleet)
    tour.run("rollouts")
    tour.run("rollouts last", case="ID")


def _watching(tour):
    tour.run("status -d board -d away", expect=3)
    _get(tour, "agent /metrics", tour.metrics_port, "/metrics")
    with _running("forward", "-d", "board", "--http-port", "0", "--json") as process:
        tour.note("deploy forward", _first_document(process))
    with _running("status", "--watch", "--json") as process:
        tour.note("deploy status --watch", json.loads(process.stdout.readline()))
    with HTTPServer(("127.0.0.1", 0), _Hook) as hook:
        hook.timeout, url = 60, f"http://127.0.0.1:{hook.server_port}/"
        with _running("dashboard", "--port", "0", "--webhook", url, "--json") as process:
            port = urlsplit(tour.note("deploy dashboard", _first_document(process))["url"]).port
            hook.handle_request()
            tour.note("webhook", hook.received)
            _dashboard(tour, port)


def _dashboard(tour, port):
    # A page leaves out what the agent has not yet told.
    def is_complete():
        page = json.loads(_request(port, "/api/devices/board").text)
        return page["series"] and page["deployments"] and page["details"]["read_unix_s"]

    wait_until(is_complete)
    for page in _PAGES:
        section, _, member = page.path[1:].partition("/")
        path = f"/{section}/{_MEMBERS[section]}" if member else page.path
        query = "?baseline=1&candidate=2" * (section == "compare")
        route = page.path.replace(":path", "")
        for prefix in ("", "/api"):
            _get(tour, f"dashboard {prefix}{route}", port, prefix + path + query)
    _get(tour, "dashboard /metrics", port, "/metrics")
    _get(tour, "dashboard /api/ of no page", port, "/api/nothing", status=404)


def _access(tour):
    tour.run("access grant teammate -o", tour.folder / "teammate.pem")
    tour.run("access import", tour.folder / "teammate.pem")
    tour.run("access list")
    tour.run("access revoke teammate", expect=3)
    tour.run("access renew -d board")


def _failures(tour):
    for code, cause, line in [(1, "a refusal", "load nothing -d board"), (3, "no answer", "list -d away")]:
        tour.note("a failure on a device", json.loads(deploy(*line.split(), "--json", expect=code).stdout))
        tour.facts.add(f"exit code: {cause} is {code}")
    tour.note("a failure of no device", json.loads(deploy("reset", "--json", expect=2).stdout))
    tour.facts.add("exit code: wrong usage is 2")
    os.mkfifo(pipe := tour.folder / "key.pem")
    # The pipe opens once the command is reading it.
    with _running("key", "--signing-key", pipe) as process, pipe.open("w"):
        process.send_signal(signal.SIGINT)
        tour.facts.add(f"exit code: an interruption is {process.wait(60)}")


def _parting(tour):
    tour.run("sessions remove --all --yes")
    for line in ("remove net --yes", "agent stop", "agent uninstall --yes"):
        tour.run(f"{line} -d board")
    tour.run("device remove board --yes")


@contextmanager
def _running(*arguments):
    command = [*INTERRUPTIBLE_DEPLOY, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _first_document(process):
    text = ""
    while not text.endswith("\n}\n"):
        line = process.stdout.readline()
        assert line, text
        text += line
    return json.loads(text)


def _request(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def _get(tour, subject, port, path, status=200):
    response = _request(port, path)
    assert response.status == status, response.text
    kind = response.headers.get_content_type()
    tour.facts.add(f"{subject}: answers {status} with {kind}")
    if kind == "application/json":
        tour.note(subject, json.loads(response.text))


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(204)
        self.end_headers()
