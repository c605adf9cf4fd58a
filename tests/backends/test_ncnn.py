"""The `ncnn` back end behind a real agent, and its options in this process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import edgehaul
from edgehaul import CompileOptions
from edgehaul.check.precision import Precision
from edgehaul_agent.backends import import_backend
from edgehaul_agent.sensors import cpu
from edgehaul_core.errors import CompileError, CorruptModelError, InvalidInputError, UnsupportedModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import DeviceSettings
from support import models, vision
from support.backends import running
from support.models import X
from support.ncnn_files import write_ncnn

pytestmark = pytest.mark.usefixtures("toolchains")


@pytest.mark.parametrize("name", ["vdsr/vdsr.onnx", "onnx/ultraface_rfb320.onnx", "onnx/fastestdet.onnx"])
def test_real_models_serve_checked(board, data, name):
    pushed = board.push(data / name, name="net", backend="ncnn")
    assert (pushed.check, pushed.backend) == ("passed", "ncnn") and "float32" in pushed.provider
    assert board.describe("net").inputs == edgehaul.inspect(data / name).inputs


def test_idle_threads_do_not_spin_for_long(board, old):
    board.push(old, backend="ncnn")
    (worker,) = (child for child in board.agent.children() if child.pid == board.model().worker_pid)
    assert int(worker.environ()["GOMP_SPINCOUNT"]) <= 10000


def test_a_model_that_does_not_convert_moves_on_to_the_next_target(board, save):
    source = save("g (float[2, 3, 3] x) => (float[2] y) { y = Det(x) }")
    with pytest.raises(CompileError, match=r"no layer Det.*--target ncnn,cpu"):
        board.push(source, backend="ncnn")
    pushed = board.push(source, compile=CompileOptions(targets=("ncnn", "cpu")))
    assert pushed.backend == "cpu" and "the target ncnn was skipped" in pushed.warnings[0]


def test_a_crash_in_the_worker_moves_on_to_the_next_target(board, old):
    board.inject("worker", "import ncnn, os; ncnn.Extractor.extract = lambda *_: os.kill(os.getpid(), 11)")
    pushed = board.push(old, compile=CompileOptions(targets=("ncnn", "cpu")))
    assert pushed.backend == "cpu" and "SIGSEGV" in pushed.warnings[0]


def test_a_file_goes_to_ncnn_by_its_format_and_is_checked_against_its_source(board, old, new, tmp_path):
    edgehaul.compile(old, built := tmp_path / "net.ncnn")
    assert board.inspect(old, backend="ncnn").format == board.inspect(built).format == "ncnn"
    with pytest.raises(edgehaul.CheckFailedError):
        board.push(built, source=new)
    assert (board.push(built, source=old).check, board.model().backend) == ("passed", "ncnn")
    np.testing.assert_array_equal(board.run("net", {"x": np.tile(X, (3, 1))})["y"], np.tile(2 * X, (3, 1)))
    with pytest.raises(InvalidInputError, match="batches of 0"):
        board.run("net", {"x": X[:0]})
    assert board.push(new, backend="ncnn", compile=False).check == "passed" and board.factor() == 3


def test_prefer_int8_takes_int8_only_where_ncnn_has_it(board, tmp_path):
    source, random = models.convolutional(tmp_path / "net.onnx"), np.random.default_rng(0)
    samples = [{"x": random.random((1, 3, 16, 16), np.float32)} for _ in range(4)]
    pushed = board.push(source, backend="ncnn", compile=CompileOptions(prefer_int8=True, calibration=samples))
    assert pushed.check == "passed" and "int8" in pushed.provider
    pushed = board.push(
        models.layered(tmp_path / "dense.onnx"), backend="ncnn", compile=CompileOptions(prefer_int8=True)
    )
    assert "int8" not in pushed.provider and any("is not used" in warning for warning in pushed.warnings)


def test_a_host_that_cannot_get_the_converter_moves_on_too(board, old, home, monkeypatch):
    (home / "toolchains").unlink()
    for name, value in {"UV_OFFLINE": "1", "UV_NO_CACHE": "1", "PIP_FIND_LINKS": str(home)}.items():
        monkeypatch.setenv(name, value)
    pushed = board.push(old, compile=CompileOptions(targets=("ncnn", "cpu")))
    assert pushed.backend == "cpu" and "the ncnn toolchain could not be installed" in pushed.warnings[0]


def test_a_compiled_file_keeps_its_recipe_and_its_assumed_range(board, tmp_path):
    source = models.save(tmp_path / "net.onnx", vision.COLOURS, w=np.eye(3, dtype=np.float32))
    (pictures := tmp_path / "pictures").mkdir()
    for number, colour in enumerate([(255, 0, 0), (0, 255, 0), (0, 0, 255)]):
        Image.new("RGB", (8, 8), colour).save(pictures / f"{number}.png")
    options = CompileOptions(quantize="static", calibration=pictures)
    edgehaul.compile(source, built := tmp_path / "net.ncnn", options, task="classify")
    assert board.push(built, source=source, inputs=pictures).check == "passed"
    assert board.predict("net", (pictures / "2.png").read_bytes())[0].index == 2
    assert board.history("net").active.manifest.assumed_range.high == 1


def test_doctor_computes_without_the_converter(board, home):
    (home / "toolchains").unlink()
    (trial,) = (step for step in board.doctor(backend="ncnn").steps if step.step == "inference")
    assert trial.verdict == "ok" and "correct output on ncnn" in trial.detail


def test_requests_that_compute_at_once_get_their_own_answers(board, tmp_path):
    source, random = models.convolutional(tmp_path / "net.onnx"), np.random.default_rng(0)
    board.push(source, backend="ncnn", threads=1, concurrency=3)
    samples = [{"x": random.random((1, 3, 16, 16), np.float32)} for _ in range(60)]
    alone = [board.run("net", sample)["y"] for sample in samples]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(lambda sample: board.run("net", sample)["y"], samples)), alone)


def test_a_profile_times_each_layer_under_its_source_node(board, tmp_path):
    source = models.convolutional(tmp_path / "net.onnx")
    session = board.profile(source, edgehaul.ProfileOptions(backend="ncnn", runs=3, warm_up_runs=1, threads=(1,)))
    assert [layer.op for layer in session.layers[:3]] == ["Convolution", "Convolution", "Pooling"]
    assert [layer.source_nodes for layer in session.layers[:2]] == [("Conv#0",), ("Conv#2",)]
    assert all(layer.time_ms > 0 for layer in session.layers)


def test_a_profile_has_layers_for_free_sizes_and_branches_that_join(board, save):
    graph = "g (float[1, 2, h, w] x) => (float[1, 2, h, w] y) { c = Conv(x, k)  t = Tanh(c)  y = Add(t, x) }"
    source = save(graph, k=np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1))
    session = board.profile(source, edgehaul.ProfileOptions(backend="ncnn", runs=3, warm_up_runs=1, threads=(1,)))
    assert [layer.op for layer in session.layers] == ["Convolution", "TanH", "BinaryOp"]


@pytest.mark.parametrize(
    ("features", "offered"),
    [(("avx2", "f16c"), ()), (("asimd", "asimdhp"), ("fp16",)), (("avx512_bf16",), ("fast_math",))],
)
def test_narrow_floats_are_offered_only_where_the_processor_computes_in_them(monkeypatch, features, offered):
    monkeypatch.setattr(cpu, "features", lambda: features)
    assert import_backend("ncnn").probe(DeviceSettings()).run_options == ("threads", "concurrency", *offered)


def test_sums_in_float16_get_wider_bounds_than_a_gpu_s_float16():
    floats = [Precision().under(RunOptions(fp16=True), backend).floats for backend in ("ncnn", "tensorrt")]
    assert floats == ["bfloat16", "float16"]


def test_float32_is_kept_unless_fast_math_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "features", lambda: ("avx512_bf16",))
    path, fine = write_ncnn(tmp_path / "net.ncnn"), np.full((1, 4), 1 + 2**-20, np.float32)
    for options, answer in (({}, fine), ({"fast_math": True}, np.ones_like(fine))):
        with running("ncnn", path, **options) as (model, _):
            np.testing.assert_array_equal(model.run({"x": fine})["y"], answer, strict=True)


def test_a_layer_that_works_in_place_leaves_the_request_alone(tmp_path):
    with running("ncnn", write_ncnn(tmp_path / "net.ncnn")) as (model, _):
        request = -X
        assert not model.run({"x": request})["y"].any()
        np.testing.assert_array_equal(request, -X)


def test_an_unknown_layer_and_missing_weights_are_named(tmp_path):
    with pytest.raises(UnsupportedModelError, match="has no layer Future"):
        running("ncnn", write_ncnn(tmp_path / "a.ncnn", layer="Future")).__enter__()
    with pytest.raises(CorruptModelError, match="cannot load"):
        running("ncnn", write_ncnn(tmp_path / "b.ncnn", layer="PReLU", settings=("0=4",))).__enter__()
