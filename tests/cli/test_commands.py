import hashlib
import json
import os
import pty
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from support import models
from support.board import DEPLOY, deploy, deploy_json
from support.models import X
from support.om_files import write_om

pytestmark = pytest.mark.usefixtures("home")
LOCAL = ("--device", "local")


def only(document):
    (entry,) = document["devices"]
    return entry


def test_a_models_life_in_json(old, new, tmp_path):
    pushed = only(deploy_json("push", old, *LOCAL))
    wanted = {"device": "local", "ok": True, "model": "net", "version": 1, "check": "passed", "simulated": False}
    assert pushed.items() >= wanted.items() and pushed["sent_bytes"] > 0 and "error" not in pushed
    deploy("push", new, *LOCAL)
    (listed,) = only(deploy_json("list"))["models"]
    assert (listed["state"], listed["digest"]) == ("serving", hashlib.sha256(new.read_bytes()).hexdigest())
    described = only(deploy_json("describe", "net", *LOCAL))
    assert (described["name"], described["inputs"][0]["shape"]) == ("net", ["n", 4])
    assert only(deploy_json("rollback", "net", *LOCAL))["version"] == 1
    releases = only(deploy_json("history", "net", *LOCAL))["releases"]
    assert [(release["version"], release["active"]) for release in releases] == [(1, True), (2, False)]
    assert only(deploy_json("unload", "net", *LOCAL))["state"] == "unloaded"
    refused = only(deploy_json("run", "net", *LOCAL, expect=1))
    assert "deploy load" in refused["error"] and refused["error_kind"] == "NotServingError"
    assert only(deploy_json("load", "net", *LOCAL))["state"] == "serving"
    np.save(tmp_path / "x.npy", X.astype(np.float64))
    deploy_json("run", "net", *LOCAL, "--inputs", tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == (2 * X).tolist()
    assert only(deploy_json("reset", *LOCAL))["models"][0]["worker_pid"] != listed["worker_pid"]
    assert any("unloaded" in line["text"] for line in only(deploy_json("logs", *LOCAL))["lines"])
    assert only(deploy_json("remove", "net", *LOCAL, "--yes"))["ok"]
    assert only(deploy_json("list"))["models"] == []
    assert only(deploy_json("agent", "stop", "--all"))["stopped"]
    assert deploy_json("list") == {"devices": []}


def test_one_failing_device_does_not_stop_the_rest(old, home, tmp_path):
    deploy("device", "add", "a", "--group", "line")
    deploy("device", "add", "b", "--group", "line")
    deploy("device", "add", "npu", "--backend", "ascend-sim")
    (home / "devices/broken.toml").write_text("nonsense")
    results = deploy_json("push", old, "--all", expect=1)["devices"]
    assert {entry["device"]: entry["ok"] for entry in results} == {"a": True, "b": True, "broken": False, "npu": False}
    (home / "devices/broken.toml").unlink()
    deploy("run", "net", "--group", "line", "-o", tmp_path / "out.npz")
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out.a.npz", "out.b.npz"]
    assert [entry["device"] for entry in deploy_json("device", "list")["devices"]] == ["local", "a", "b", "npu"]


def test_status_starts_an_agent_only_where_it_is_named():
    deploy("device", "add", "a")
    silent = only(deploy_json("status", expect=3))
    assert (silent["state"], silent["ok"], silent["agent"]) == ("unreachable", False, None)
    woken = only(deploy_json("status", "--device", "a"))
    assert (woken["state"], woken["reasons"]) == ("healthy", []) and woken["agent"]["endpoint"].startswith("unix:")
    assert "healthy" in deploy("status").stdout


def test_status_gives_a_broken_file_a_row_and_a_mistyped_name_none(home):
    (home / "devices/broken.toml").write_text("nonsense")
    (home / "devices/npu.toml").write_text('backend = "ascend-sim"')
    broken, npu = deploy("status", expect=1).stdout.splitlines()[2:]
    assert broken.split()[:2] == ["broken", "unreachable"] and "broken.toml" in broken
    assert npu.startswith("npu (sim)") and "the agent is not running" in npu
    for words in ([], ["--watch"]):
        done = deploy("status", "--device", "nup", *words, expect=1)
        assert not done.stdout and "no device file for 'nup'" in done.stderr


def test_destroying_asks_first(old, home):
    deploy("device", "add", "a")
    deploy("push", old, "--device", "a")
    assert "--yes" in deploy("remove", "net", "--device", "a", expect=2).stderr
    deploy("device", "remove", "a", stdin="n\n", expect=1)
    assert "serving" in deploy("list").stdout
    deploy("device", "remove", "a", stdin="y\n")
    assert not (home / "agents/a").exists() and not (home / "devices/a.toml").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["push", "net.onnx"], 2, "--device"),
        (["push", "absent.onnx", *LOCAL], 1, "absent.onnx"),
        (["push", "net.onnx", "--device", "locl"], 1, "Did you mean 'local'"),
        (["push", "net.onnx", *LOCAL, "--backend", "gpu"], 2, "no back end"),
        (["push", "net.onnx", *LOCAL, "--no-check", "--tolerance", "1"], 2, "contradicts"),
        (["push", "net.onnx", *LOCAL, "--mean", "red"], 2, "--mean"),
        (["push", "net.onnx", "--all"], 1, "no device files"),
        (["run", "net", *LOCAL], 1, "no model named 'net'"),
        (["device", "add", "../x"], 2, "cannot name a device"),
        (["inspect", ".."], 1, "folder with no ONNX"),
        (["statsu"], 2, "Did you mean 'status'"),
        (["push"], 2, "missing argument"),
        (["push", "net.onnx", "--canry", "1"], 2, "Did you mean '--canary'"),
        (["push", "net.onnx", "--canary", "one"], 2, "`deploy push --help`"),
        (["device"], 2, "`deploy device COMMAND --json`"),
    ],
)
def test_an_expected_failure_is_one_message_and_one_document(old, arguments, code, message):
    done = deploy(*arguments, "--json", expect=code, cwd=old.parent)
    assert done.stderr.count("error:") == 1 and message in done.stderr
    document = json.loads(done.stdout)
    assert (only(document) if document["devices"] else document)["ok"] is False


def test_text_from_files_and_users_is_never_markup_or_control_codes(tmp_path):
    model = models.parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "[red]\x1b[2J"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    name = "[bold]a;b <script>"
    shown = (
        deploy("inspect", tmp_path / "m.onnx").stdout
        + deploy("push", tmp_path / "m.onnx", *LOCAL, "--name", name).stdout
    )
    shown += deploy("describe", name, *LOCAL).stdout + deploy("list").stdout
    assert "\x1b" not in shown and shown.count(r"[red]\x1b[2J") == 2 and shown.count(name) == 3


def test_inspect_answers_at_the_top_level_or_for_each_device(tmp_path):
    path = write_om(tmp_path / "net.bin")
    alone = deploy_json("inspect", path)
    on_device = only(deploy_json("inspect", path, *LOCAL, "--backend", "ascend-sim"))
    for answer in (alone, on_device):
        assert (answer["format"], answer["soc"], answer["encrypted"]) == ("om", "Ascend310B4", False)
        assert answer["inputs"][0].keys() == {"name", "dtype", "shape", "layout", "size_bytes"}
    assert "Ascend310B4" in deploy("inspect", path).stdout


def test_a_folder_of_pictures_gives_outputs_that_serve_as_expectations(save, tmp_path):
    path = save("g (float[1, 3, 2, 2] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    (tmp_path / "in").mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (9, 9), colour).save(tmp_path / f"in/{colour}.png")
    pictures = ("--inputs", tmp_path / "in", "--bgr", "--mean", "0.5", "--std", "0.5")
    deploy("push", path, *LOCAL)
    deploy("run", "model", *LOCAL, *pictures, "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out/0000.npz")["y"].ravel().tolist() == [1, -1, -1]
    assert "2 real samples" in deploy("push", path, *LOCAL, *pictures, "--expected", tmp_path / "out").stdout


def test_an_output_never_replaces_its_source(old, tmp_path):
    deploy("push", old, *LOCAL)
    (folder := tmp_path / "samples").mkdir()
    for name in ("0000", "0001"):
        np.savez(folder / name, x=X)
    before = {path: path.read_bytes() for path in (old, *folder.iterdir())}
    deploy("run", "net", *LOCAL, "--inputs", folder / "0000.npz", "-o", folder / "0000.npz", expect=2)
    deploy("run", "net", *LOCAL, "--inputs", folder, "-o", tmp_path / "samples.npz", expect=2)
    deploy("profile", old, *LOCAL, "--trace", old, expect=2)
    assert {path: path.read_bytes() for path in before} == before


def test_what_cannot_be_written_or_bundled_is_refused_before_the_work(tmp_path):
    assert "no folder" in deploy("access", "grant", "ci", "-o", tmp_path / "missing/ci.pem", expect=1).stderr
    assert "ci" not in deploy("access", "list", "--json").stdout
    assert "aarch64" in deploy("agent", "bundle", "--machine", "arm64", expect=2).stderr
    assert "X.Y" in deploy("agent", "bundle", "--python", "/usr/bin/python3", expect=2).stderr


def test_compile_reports_what_it_did(save, tmp_path):
    path = save("g (float[2] x) => (float[2] y) { k = Neg(w)  y = Add(x, k) }", w=np.ones(2, np.float32))
    report = deploy_json("compile", path, "-o", tmp_path / "out.onnx")
    assert (report["nodes_before"], report["nodes_after"]) == (2, 1)
    assert "fold-constants" in deploy("compile", path, "-o", tmp_path / "out.onnx").stdout


@pytest.mark.parametrize("command", ["compile", "push"])
def test_quantizing_shows_its_steps(save, tmp_path, command):
    path = save("g (float[4, 32] x) => (float[4, 32] y) { y = MatMul(x, w) }", w=np.eye(32, dtype=np.float32))
    destination = ("-o", tmp_path / "out.onnx") if command == "compile" else LOCAL
    lines = deploy(command, path, "--quantize", "dynamic", *destination).stderr.splitlines()
    steps = ["computing reference outputs", "compiling", "quantizing"]
    assert [step for line in lines if (step := line.removeprefix("local: ")) in steps] == steps


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_in_a_pipe(tmp_path):
    piped = deploy("push", models.heavy(tmp_path / "a.onnx", 2_000_000), *LOCAL).stderr
    assert "local: sending 2.0 MB\n" in piped and "\x1b" not in piped
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [*DEPLOY, "push", tmp_path / "a.onnx", *LOCAL, "--name", "b"], stderr=theirs, env=environment
    ):
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while True:
                drawn += os.read(ours, 4096)
    os.close(ours)
    assert b"\x1b[" in drawn and b"local: " in drawn


def test_a_bar_shows_the_rate_and_the_time_left(monkeypatch):
    from rich.console import Console

    from edgehaul import Progress
    from edgehaul.cli import progress, terminal

    now = [0.0]
    console = Console(force_terminal=True, force_interactive=True, record=True, width=100, get_time=lambda: now[0])
    monkeypatch.setattr(terminal, "err", console)
    with progress.showing_progress() as display:
        for second in (1, 2, 3):
            now[0] = second
            display.update("pi", Progress("sending", second * 2_000_000, 26_000_000))
    drawn = console.export_text()
    assert "6.0/26.0 MB" in drawn and "2.0 MB/s" in drawn and "0:00:10" in drawn
