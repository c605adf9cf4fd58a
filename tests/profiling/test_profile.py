"""`deploy profile` against one real agent, which believes that it runs on a Raspberry Pi."""

import json
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.performance.profiling.comparison import compare
from edgehaul.performance.profiling.export.page import page_of
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.performance.profiling.store import SessionStore
from edgehaul_core.errors import InvalidInputError, NotFoundError, UsageError
from support import models
from support.board import INTERRUPTIBLE_DEPLOY, Board, stop_agents, wait_until
from support.sysfs import Root

ON_A_PI = """
from pathlib import Path
from edgehaul_agent.measurement import timing
from edgehaul_agent.sensors.monitor import Sensors
Sensors.__init__.__defaults__ = (Path({root!r}), None)
timing.SENSOR_INTERVAL_S = 0.2
"""
BEFORE_EACH_RUN = """
import itertools, os, pathlib, time
from edgehaul_agent.backends.cpu import CpuModel
run, counter, last = CpuModel.run, itertools.count(), 0
def write(name, value):
    pathlib.Path({root!r}, "next").write_text(str(value))
    os.replace(pathlib.Path({root!r}, "next"), pathlib.Path({root!r}, name))
def changed(self, inputs):
    global last
    count, paused_s = next(counter), time.monotonic() - last
    {code}
    last = time.monotonic()
    return run(self, inputs)
CpuModel.run = changed
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home, root = tmp_path_factory.mktemp("home"), Root(tmp_path_factory.mktemp("root"))
    (home / "devices").mkdir()
    root.write("proc", cpuinfo="Model : Raspberry Pi 3 Model B Plus Rev 1.3")
    root.write("sys/class/thermal/thermal_zone0", type="cpu-thermal", temp=50_000)
    root.write(".", flags="0x0", hz=1_400_000_000)
    answers = f"echo throttled=$(cat {root.path}/flags) || echo 'frequency(48)='$(cat {root.path}/hz)"
    root.tool("vcgencmd", f"[ $1 = get_throttled ] && {answers}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEHAUL_HOME", str(home))
        patch.setenv("EDGEHAUL_DEVICES", str(home / "devices"))
        try:
            with Board(home, "pi", patch) as board:
                board.inject("agent", ON_A_PI.format(root=str(root.path)))
                board.push(models.scaling(home / "net.onnx", 2))
                board.home, board.root = home, root
                yield board
        finally:
            stop_agents(home)


@pytest.fixture
def pi(shared, own_state, monkeypatch):
    monkeypatch.setenv("EDGEHAUL_HOME", str(shared.home))
    shared.inject("worker", "")
    shared.root.write("sys/class/thermal/thermal_zone0", temp=50_000)
    shared.root.write(".", flags="0x50000", hz=1_400_000_000)
    return shared


def before_each_run(pi, code):
    pi.inject("worker", BEFORE_EACH_RUN.format(root=str(pi.root.path), code=code))


def timed(pi, **options):
    return pi.profile("net", ProfileOptions(layers=False, **options))


def spoilers(session):
    return {flag.kind: flag.text for flag in session.points[0].flags if flag.spoils}


def profile_json(*arguments, expect=0):
    done = CliRunner().invoke(app, ["profile", *map(str, arguments), "-d", "pi", "--json"], catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return json.loads(done.stdout)["devices"][0]


def test_a_file_is_profiled_with_its_layers_and_leaves_nothing_behind(pi, tmp_path):
    blobs, worker_pid = pi.blobs(), pi.model().worker_pid
    file, trace, page = models.convolutional(tmp_path / "conv.onnx"), tmp_path / "t.json", tmp_path / "p.html"
    found = profile_json(file, "--runs", 70, "--trace", trace, "--html", page)

    latency = found["latency_ms"]
    assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] and latency["mean"] > 0
    assert (found["runs"], found["too_few_samples"], found["version"]) == (70, ["p99"], None)
    for figure in ("first_load_ms", "warm_load_ms", "first_inference_ms", "peak_memory_bytes", "round_trip_ms"):
        assert found[figure] > 0
    assert sum(layer["share"] for layer in found["layers"]) == pytest.approx(1)
    assert {"Conv#0", "Relu#1"} <= {node for layer in found["layers"] for node in layer["source_nodes"]}
    assert sum(event["name"] == "inference" for event in json.loads(trace.read_text())["traceEvents"]) == 70
    assert "Conv#0" in page.read_text()
    shown = CliRunner().invoke(app, ["sessions", "show", found["session"], "--json"])
    assert json.loads(shown.stdout) | {"ok": True} == found
    wait_until(lambda: pi.blobs() == blobs)
    assert [(model.name, model.worker_pid) for model in pi.models()] == [("net", worker_pid)]


def test_a_sweep_keeps_the_points_that_ran_and_ci_fails_when_one_is_slower(pi):
    first = profile_json("net", "--runs", 20, "--batch", 3, "--threads", 1, "--no-layers")
    before_each_run(pi, "time.sleep(0.01) if len(inputs['x']) == 3 else os._exit(1)")
    flags = ("--runs", 20, "--batch", "3,5", "--threads", 1, "--no-layers", "--max-slowdown", 50)
    second = profile_json("net", *flags, "--against", first["session"], expect=1)

    (point,) = second["points"]
    assert (point["input_shapes"], point["run"]["threads"]) == ({"x": [3, 4]}, 1)
    assert second["latency_ms"] == point["latency_ms"] and point["latency_ms"]["min"] >= 10
    assert second["comparison"]["verdict"] == "slower" and "50% is allowed" in second["error"]
    assert any("batch 5, threads 1 was not measured" in warning for warning in second["warnings"])


def test_clients_queue_and_the_report_says_that_the_serving_model_shared_the_device(pi):
    before_each_run(pi, "time.sleep(0.005)")
    options = ProfileOptions(duration_s=1.5, clients=4, layers=False)
    session = pi.profile("net", options, on_progress=lambda _: pi.factor())
    assert session.latency_ms.min >= 4 * 5 and session.points[0].throughput_per_s <= 1000 / 5
    assert any("the device was shared: its models answered" in warning for warning in session.warnings)


def test_what_cannot_be_timed_is_refused_before_anything_runs(pi):
    with pytest.raises(InvalidInputError, match=r"\[2, 5\]"):
        timed(pi, input_shapes=[{"x": (2, 4)}, {"x": (2, 5)}])
    with pytest.raises(InvalidInputError, match="the limit is"):
        timed(pi, batches=[10**9])
    with pytest.raises(UsageError, match="for a file"):
        timed(pi, backend="cpu")
    with pytest.raises(NotFoundError, match="no such file"):
        pi.profile("absent")


@pytest.mark.field_report("dmlc/nnvm#226")
def test_a_weak_supply_that_halves_the_clock_spoils_the_run(pi):
    weak = "write('flags', '0x50005'), write('hz', 600_000_000)"
    before_each_run(pi, f"time.sleep(0.02); count == 60 and ({weak})")
    session = timed(pi, runs=110)
    found = spoilers(session)
    assert "stronger power supply" in found["under_voltage"] and "throttled" in found["throttled"]
    assert "from 1400 to 600 MHz" in found["clock_drop"]
    assert any(warning.startswith("spoiled: the supply voltage") for warning in session.warnings)


@pytest.mark.field_report("microsoft/onnxruntime#17711")
def test_a_fixed_rate_shows_what_pauses_cost(pi):
    before_each_run(pi, "paused_s > 0.03 and time.sleep(0.02)")
    back_to_back, paced = timed(pi, runs=50), timed(pi, runs=10, rate_hz=10)
    comparison = compare(back_to_back, paced)
    assert paced.latency_ms.p50 >= 20 and comparison.points[0].verdict == "slower"
    assert "the mode differs: back to back, then 10 requests/s" in comparison.caveats
    assert not {"under_voltage", "throttled"} & set(spoilers(paced)), "they were over before the run"


@pytest.mark.field_report("microsoft/MegaDetector#34")
def test_a_sustained_run_shows_latency_rising_with_temperature(pi):
    heat = "write('sys/class/thermal/thermal_zone0/temp', 84_000)"
    before_each_run(pi, f"count == 75 and {heat}; time.sleep(0.005 if count < 75 else 0.03)")
    session = timed(pi, runs=100, duration_s=1)
    moments = session.points[0].sensors
    assert (moments[0].temperature_c, moments[-1].temperature_c) == (50, 84) and moments[-1].at_s >= 1
    assert "84 °C" in spoilers(session)["hot"] and "slower than the first" in spoilers(session)["drift"]
    assert '<g class="heat"><path' in page_of(session) and '<g class="time"><path' in page_of(session)


def test_ctrl_c_frees_the_device_and_leaves_nothing(pi, new, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    store, blobs = SessionStore(pi._context().home), pi.blobs()
    stored, worker_pid = len(store.recent()), pi.model().worker_pid
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = [*INTERRUPTIBLE_DEPLOY, "profile", new, "-d", "pi", "--duration", "600", "--rate", "20"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("timing" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read() and process.wait() == 130
    with pi._context().lease("testing", print):
        wait_until(lambda: pi.blobs() == blobs and [child.pid for child in pi.agent.children()] == [worker_pid])
    assert len(store.recent()) == stored and not list(scratch.glob("edgehaul-*/*"))


def test_a_sample_is_fitted_to_the_one_shape_that_a_file_is_compiled_for(pi, old):
    options = ProfileOptions(inputs={"x": models.X}, input_shapes=[{"x": (8, 4)}], runs=3, layers=False)
    assert pi.profile(old, options).points[0].input_shapes == {"x": (8, 4)}
