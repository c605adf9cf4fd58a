import hashlib
import shutil

import numpy as np
import onnx
import pytest

from edgehaul import CheckFailedError, InvalidInputError, NotFoundError, UnsupportedModelError
from edgehaul.compiler import passes
from edgehaul.compiler.graph.result import changed
from edgehaul_core.errors import UsageError, VersionMismatchError
from edgehaul_core.tensors import TensorSpec
from support import models
from support.board import Board
from support.models import X
from support.om_files import write_om


def refused_before_any_byte(board, path, match, **options):
    steps = []
    with pytest.raises(UnsupportedModelError, match=match):
        board.push(path, on_progress=steps.append, **options)
    assert not any(step.total_bytes for step in steps) and board.blobs() == set()


def test_a_repeated_push_keeps_its_version_and_sends_nothing_whatever_the_compiler_does(board, old, monkeypatch):
    first = board.push(old)
    assert (first.version, first.check, first.digest) == (1, "passed", hashlib.sha256(old.read_bytes()).hexdigest())
    worker_pid = board.model().worker_pid

    def stamp(draft, options):
        draft.model.doc_string = "a newer compiler"
        return changed("stamped")

    monkeypatch.setattr(passes, "LAST", [passes.Pass("sign", stamp)])
    again = board.push(shutil.copy(old, old.with_name("renamed.onnx")), name="net")
    assert (again.version, again.sent_bytes, again.changed, board.model().worker_pid) == (1, 0, False, worker_pid)
    assert board.push(old, tolerance=0.5).version == 2


def test_pushing_an_earlier_release_serves_it_again_under_its_number(board, old, new):
    board.push(old)
    board.push(new)
    back = board.push(old)
    assert (back.version, back.sent_bytes, board.factor()) == (1, 0, 2)
    assert board.rollback("net").version == 2


def test_rollback_goes_further_back_each_time(board, tmp_path):
    for factor in (1, 2, 3):
        board.push(models.scaling(tmp_path / "net.onnx", factor))
    assert [(board.rollback("net").version, board.factor()) for _ in range(2)] == [(2, 2), (1, 1)]
    with pytest.raises(NotFoundError, match="no earlier release"):
        board.rollback("net")
    assert (board.rollback("net", to=3).version, board.factor()) == (3, 3)
    assert board.rollback("net").version == 1
    assert board.push(models.scaling(tmp_path / "net.onnx", 9)).version == 4


def test_replacing_a_checked_release_with_an_unchecked_one_takes_no_check(board, old, save):
    random = save("g (float[n, 4] x) => (float[n, 4] y) { y = RandomUniformLike(x) }")
    board.push(old)
    with pytest.raises(CheckFailedError, match=r"random numbers.*--no-check"):
        board.push(random, name="net")
    assert board.push(random, name="net", check=False).check == "skipped"
    assert "--inputs" in board.push(random, name="fresh").check_reason


def test_a_quantized_model_that_the_device_computes_wrongly_is_refused_on_any_samples(board, data):
    board.inject(
        "worker",
        """
        from edgehaul_agent.backends.cpu import CpuModel
        run = CpuModel.run
        CpuModel.run = lambda self, inputs: {name: array // 2 for name, array in run(self, inputs).items()}
        """,
    )
    path = data / "onnx/kws_int8_qdq.onnx"
    with pytest.raises(CheckFailedError, match=r"generated samples.*signal-to-noise"):
        board.push(path)
    with pytest.raises(CheckFailedError, match="signal-to-noise"):
        board.push(path, inputs={"input_1": np.ones((1, 49, 10, 1), np.int8)})


def test_a_changed_signature_warns_and_callers_follow_it(board, old, save):
    board.push(old)
    assert board.factor() == 2
    result = board.push(save("g (int32[2] a) => (int32[2] y) { y = Neg(a) }"), name="net", allow_breaking=True)
    assert "inputs changed from x: float32 [n, 4] to a: int32 [2]" in result.warnings[-2]
    assert board.run("net", {"a": [1, 2]})["y"].tolist() == [-1, -2]
    with pytest.raises(InvalidInputError, match=r"takes a: int32 \[2\]"):
        board.run("net", {"x": X})


@pytest.mark.field_report("k2-fsa/sherpa-onnx#2740")
def test_a_model_for_another_chip_names_both_and_the_flag(home, monkeypatch, tmp_path):
    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"\nsoc = "Ascend910B2"') as board:
        path = write_om(tmp_path / "net.om", soc="Ascend910B")
        refused_before_any_byte(board, path, "built for Ascend910B, .* is Ascend910B2.*--soc_version=Ascend910B2")
        assert board.push(write_om(tmp_path / "net.om", soc="Ascend910B2")).simulated


def test_preflight_refuses_what_the_back_end_cannot_run(board, old, tmp_path):
    refused_before_any_byte(board, write_om(tmp_path / "a.om"), r"cpu back end runs \.onnx")
    refused_before_any_byte(board, old, r"ascend-sim back end runs \.om.*host has no atc", backend="ascend-sim")
    refused_before_any_byte(board, write_om(tmp_path / "b.om", hiai=True), "HiAI", backend="ascend-sim")
    refused_before_any_byte(board, write_om(tmp_path / "c.om", encrypted=True), "encrypted", backend="ascend-sim")


@pytest.mark.field_report("microsoft/onnxruntime#14932")
def test_versions_above_the_devices_runtime_are_refused(board, tmp_path):
    newer = models.scaling(tmp_path / "a.onnx", 2, ir_version=40)
    refused_before_any_byte(board, newer, r"IR version 40.*at most \d+", compile=False)
    newer = models.scaling(tmp_path / "b.onnx", 2, opsets='"": 60')
    refused_before_any_byte(board, newer, r"opset 60.*at most \d+", compile=False)


@pytest.fixture
def split(tmp_path):
    """A model whose weights are in two files beside it."""
    weights = {name: np.full((1, 4096), value, np.float32) for name, value in (("a", 2), ("b", 5))}
    model = models.parse("g (float[1, 4096] x) => (float[1, 4096] y) { h = Mul(x, a)  y = Add(h, b) }", **weights)
    (tmp_path / "split").mkdir()
    onnx.save(model, tmp_path / "split/net.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    return tmp_path / "split/net.onnx"


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.field_report("triton-inference-server/server#5388")
def test_external_data_travels_and_counts_towards_identity(board, split, compile):
    board.push(split, compile=compile)
    split.with_name("b").write_bytes(np.full(4096, 6, np.float32).tobytes())
    assert board.push(split, compile=compile).version == 2
    shutil.rmtree(split.parent)
    board.reset()
    assert board.run("net", {"x": np.ones((1, 4096))})["y"][0, 0] == 8


def test_external_data_outside_the_models_folder_is_refused(board, split):
    model = onnx.load(split, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../a"
    split.write_bytes(model.SerializeToString())
    shutil.move(split.with_name("a"), split.parents[1])
    refused_before_any_byte(board, split, "folder")


def test_inspecting_on_a_device_runs_the_life_cycle_once_and_disturbs_nothing(board, old, save):
    board.push(old)
    before = board.models(), board.blobs()
    description = board.inspect(save("g (int32[k] a) => (int32[k] b) { b = Neg(a) }"))
    assert description.outputs == (TensorSpec("b", "int32", ("k",)),)
    steps = [line.text.split(": ")[1].split()[0] for line in board.logs("(inspect)")]
    assert steps == ["set", "loaded", "reset"]
    assert (board.models(), board.blobs(), len(board.agent.children())) == (*before, 1)


@pytest.mark.parametrize("name", ["../x", "a/b", "..", "", " a", "a\nb", "a" * 129])
def test_a_name_that_is_not_plain_text_is_refused(board, old, name):
    with pytest.raises(UsageError, match="cannot name a model"):
        board.push(old, name=name)


@pytest.mark.field_report("grpc/grpc#29718")
def test_proxy_variables_do_not_divert_a_connection(board, old, monkeypatch):
    for variable in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(variable, "http://127.0.0.1:9")
    assert board.push(old).check == "passed"


@pytest.mark.parametrize(
    ("protocols", "advice"), [("0, 0", "Upgrade the agent"), ("9, 8", "Upgrade Edgehaul on this host")]
)
@pytest.mark.field_report("apache/tvm#12982")
def test_a_version_mismatch_says_which_side_to_upgrade(board, protocols, advice):
    board.inject("agent", f"import edgehaul_agent.rpc.management as m; m.PROTOCOL, m.OLDEST_PROTOCOL = {protocols}")
    with pytest.raises(VersionMismatchError, match=advice):
        board.models()
    assert board.stop_agent()
