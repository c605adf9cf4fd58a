"""Each layer's time, and the source's nodes behind it."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import edgehaul
from edgehaul.common.progress import silent
from edgehaul.compiler.lineage import Lineage, read_lineage, write_lineage
from edgehaul.performance.profiling.layers import trace_layers, vendor_profile
from edgehaul.performance.profiling.layers.report import layer_report
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import stage_model
from edgehaul_agent.backends import import_backend
from edgehaul_agent.worker.control import Load
from edgehaul_agent.worker.lifecycle import loaded
from edgehaul_core.errors import BackendError, EdgehaulError, StorageError, UnsupportedModelError
from edgehaul_core.formats.onnx.graph import read_wiring
from edgehaul_core.measurement import TimingPlan
from edgehaul_core.messages import DeviceSettings
from support import models
from support.ascend import install_stand_in
from support.backends import need_opencl, running
from support.board import Board
from support.om_files import write_om

RESIDUAL = """g (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) {
    a = Conv(x, w0)  b = Relu(a)  c = Conv(b, w1)  d = Conv(b, w2)  e = Relu(d)  f = Conv(e, w3)
    g = Add(c, f)  h = Relu(g)  y = Conv(h, w4)
}"""


def traced(model, inputs, folder, lineage=None, backend="cpu"):
    load = Load("/", str(model), str(folder / "cache"), trace_folder=str(folder := folder / "trace"))
    folder.mkdir()
    with loaded(import_backend(backend), DeviceSettings(), load) as ready:
        for _ in range(2):
            ready.model.run(inputs)
        assert sum(file.lstat().st_size for file in folder.iterdir() if file.suffix != ".json") < 100_000
        return layer_report(ready.model.layers(), lineage or Lineage())


def compiled_and_traced(source, inputs, folder, **options):
    edgehaul.compile(source, compiled := folder / "compiled.onnx", edgehaul.CompileOptions(**options), inputs=inputs)
    write_lineage(source, compiled, folder / "lineage.json")
    return traced(compiled, inputs, folder, read_lineage(folder / "lineage.json"))


@pytest.mark.parametrize(("name", "channels"), [("vdsr/vdsr.onnx", 1), ("onnx/yunet_n_dynamic.onnx", 3)])
def test_each_convolution_of_a_real_model_is_one_layer_with_its_own_activation(data, tmp_path, name, channels):
    source = read_wiring(data / name)
    inputs = dict.fromkeys(source.inputs, np.ones((1, channels, 32, 32), np.float32))
    report = compiled_and_traced(data / name, inputs, tmp_path)
    activations = {node.inputs[0]: (node.label,) for node in source.nodes if node.op == "Relu"}
    due = [(node.label, *activations.get(node.outputs[0], ())) for node in source.nodes if node.op == "Conv"]
    assert Counter(layer.source_nodes for layer in report.layers if "Conv" in layer.op) == Counter(due)
    assert report.mapped_share >= 0.95 and sum(layer.share for layer in report.layers) == pytest.approx(1)


@pytest.mark.parametrize("quantize", [None, "static", "fp16"])
def test_nameless_nodes_are_found_through_fusion_layout_and_quantization(save, tmp_path, quantize):
    rng = np.random.default_rng(0)
    source = save(RESIDUAL, **{f"w{n}": rng.standard_normal((16, 16, 1, 1), np.float32) for n in range(5)})
    inputs = {"x": rng.standard_normal((1, 16, 8, 8), np.float32)}
    options = {"calibration": [inputs], "min_snr_db": 10} if quantize == "static" else {}
    report = compiled_and_traced(source, inputs, tmp_path, quantize=quantize, **options)
    convolutions = sorted(layer.source_nodes for layer in report.layers if "Conv" in layer.op)
    assert [nodes[0] for nodes in convolutions] == ["Conv#0", "Conv#2", "Conv#3", "Conv#5", "Conv#8"]
    assert (convolutions[0], convolutions[2]) == (("Conv#0", "Relu#1"), ("Conv#3", "Relu#4"))
    assert convolutions[4] == ("Conv#8",) and all(layer.source_nodes for layer in report.layers)
    working = [layer for layer in report.layers if "Conv" in layer.op or "Add" in layer.op]
    assert sum("Add#6" in layer.source_nodes for layer in working) == 1


def test_a_loops_body_counts_once_as_part_of_the_loop(tmp_path):
    report = traced(models.counting(tmp_path / "net.onnx"), {"n": np.array(50)}, tmp_path)
    assert [(layer.op, layer.source_nodes, layer.unit) for layer in report.layers] == [("Loop", ("Loop#2",), "CPU")]


def test_tinygrads_kernels_are_timed_and_claim_no_source_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
    need_opencl()
    report = traced(models.scaling(tmp_path / "net.onnx", 2), {"x": models.X}, tmp_path, backend="opencl")
    assert [(layer.op, layer.share, layer.source_nodes) for layer in report.layers] == [("elementwise", 1, ())]
    assert report.mapped_share == 0


@pytest.mark.parametrize("text", ['{"schema": 2}', '{"schema": 1, "more": 1}', "[1", "[]"])
def test_a_lineage_that_cannot_be_read_names_no_source(tmp_path, text):
    (tmp_path / "lineage.json").write_text(text)
    assert read_lineage(tmp_path / "lineage.json").sources(["conv"]) == ()


def test_a_release_is_traced_with_the_lineage_that_it_carries(board, save, tmp_path):
    board.push(save("g (float[1, 4] x) => (float[1, 4] y) { same = Identity(x)  y = Sin(same) }", "net.onnx"))
    context = board._context()
    with stage_model(context, "net", PushOptions(), silent) as staged_model, context.lease("testing", silent) as lease:
        (layer,) = trace_layers(lease, staged_model, staged_model.subject).layers
        with pytest.raises(UnsupportedModelError, match="no vendor's profiler"):
            vendor_profile(lease, staged_model.subject, tmp_path / "profile")
    assert (layer.op, layer.source_nodes) == ("Sin", ("Identity#0", "Sin#1"))


def test_ascend_has_no_layers_but_splits_its_time_and_sends_its_vendors_files(home, tmp_path, monkeypatch):
    chip = install_stand_in(tmp_path / "cann", monkeypatch, layout="split")
    model = chip.learn(write_om(tmp_path / "net.om"))
    with Board(home, "npu", monkeypatch, 'backend = "ascend"') as board:
        context = board._context()
        with (
            stage_model(context, model, PushOptions(), silent) as staged_model,
            context.lease("testing", silent) as lease,
        ):
            report = trace_layers(lease, staged_model, staged_model.subject)
            runs, done = vendor_profile(lease, staged_model.subject, tmp_path / "profile")
            events = list(lease.time([staged_model.subject], TimingPlan()))
        with pytest.raises(UnsupportedModelError, match="only where a device runs ONNX"):
            board.compare_layers(model)
    assert not report.layers and "vendor's profiler" in report.reason
    assert runs == tmp_path / "profile/PROF_000001/runs.data" and int(runs.read_text()) and not done.read_bytes()
    (batch,) = [event for event in events if hasattr(event, "copy_ns")]
    assert batch.copy_ns[0] and batch.compute_ns[0] and batch.copy_ns[0] + batch.compute_ns[0] <= batch.latency_ns[0]
    assert not any(record.violations for record in chip.records())
    (profiled,) = [record.calls for record in chip.records() if "aclprofInit" in record.calls]
    order = ["aclInit", "aclprofInit", "aclprofStart", "aclmdlLoadFromFile", "aclprofStop", "aclprofFinalize"]
    assert [call for call in profiled if call in order] == order


PROFILER_CALLS = ["aclprofInit", "aclprofCreateConfig", "aclprofStart", "aclprofStop", "aclprofFinalize"]


@pytest.mark.parametrize("call", [*PROFILER_CALLS, "aclmdlLoadFromFile", "aclmdlExecute"])
def test_the_vendors_profiler_is_released_whichever_call_fails(tmp_path, monkeypatch, call):
    chip = install_stand_in(tmp_path / "cann", monkeypatch)
    chip.fail(call)
    with (
        pytest.raises(EdgehaulError, match=call),
        running("ascend", chip.learn(write_om(tmp_path / "net.om")), profile_folder=tmp_path) as (model, description),
    ):
        model.run({description.inputs[0].name: models.X})
        model.finish_profile()
    (record,) = chip.records()
    assert (record.held, record.violations) == (0, [])


def test_a_folder_that_the_vendors_profiler_refuses_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    model = install_stand_in(tmp_path / "cann", monkeypatch).learn(write_om(tmp_path / "net.om"))
    (folder := tmp_path / "r&d").mkdir()
    with pytest.raises(BackendError, match=r"r&d.*refuses a path"), running("ascend", model, profile_folder=folder):
        pass


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "link/outside", "", "a\0b", "mine"])
def test_a_profilers_files_stay_inside_their_folder_and_replace_nothing(tmp_path, name):
    (folder := tmp_path / "profile").mkdir()
    (folder / "link").symlink_to(tmp_path)
    (folder / "mine").write_text("kept")
    lease = SimpleNamespace(profiler_files=lambda _: ((path, b"x") for path in ("first", name.format(tmp_path))))
    with pytest.raises((BackendError, StorageError)):
        vendor_profile(lease, None, folder)
    assert sorted(path.name for path in folder.iterdir()) == ["link", "mine"] and not (tmp_path / "outside").exists()
    assert (folder / "mine").read_text() == "kept"
