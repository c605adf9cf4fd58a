"""What the search for layers to keep in float costs, counted in conversions, bytes and runs."""

from collections import Counter

import numpy as np
import onnx
import pytest

import edgehaul
from edgehaul.compiler import CompileOptions
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.quantization import layers, mixed_precision
from edgehaul_core.runtimes.ort_session import OrtSession

WIDTH, COUNT = 192, 6
WEIGHT_BYTES = 4 * WIDTH * WIDTH


def noise(*shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def samples(count):
    return [{"h0": noise(16, WIDTH, seed=100 + seed)} for seed in range(count)]


@pytest.fixture
def chain(save):
    """Layers that each add the same noise, so that a budget admits a number of them."""
    body = " ".join(f"[layer{i}] h{i + 1} = MatMul(h{i}, w{i})" for i in range(COUNT))
    weights = {f"w{i}": np.linalg.qr(noise(WIDTH, WIDTH, seed=i))[0] for i in range(COUNT)}
    return save(f"g (float[16, {WIDTH}] h0) => (float[16, {WIDTH}] h{COUNT}) {{ {body} }}", **weights)


@pytest.fixture
def trials(monkeypatch):
    """Each trial's session, with the size of its file and the number of its runs."""
    made = []

    class Counted(OrtSession):
        def __init__(self, path, options):
            super().__init__(path, options)
            self.size_bytes, self.runs = path.stat().st_size, 0
            made.append(self)

        def run(self, inputs):
            self.runs += 1
            return super().run(inputs)

    monkeypatch.setattr(mixed_precision, "OrtSession", Counted)
    return made


@pytest.mark.parametrize("method", ["static", "dynamic", "weights", "fp16"])
def test_trials_share_their_weights_and_the_result_has_its_own(chain, trials, tmp_path, monkeypatch, method):
    rounded, round_weight = Counter(), layers.round_weight
    monkeypatch.setattr(
        layers, "round_weight", lambda w, *rest: rounded.update([w.tobytes()]) or round_weight(w, *rest)
    )
    (folder := tmp_path / "out").mkdir()
    options = CompileOptions(quantize=method, calibration=samples(2) if method == "static" else None, min_snr_db=20)

    report = edgehaul.compile(chain, folder / "q.onnx", options, inputs=samples(2))

    assert report.quantization.quantized_nodes == COUNT < len(trials)
    assert max(trial.size_bytes for trial in trials) < WEIGHT_BYTES / 4
    assert list(rounded.values()) == [1] * COUNT * (method != "fp16")
    assert [file.name for file in folder.iterdir()] == ["q.onnx"]
    onnx.checker.check_model(folder / "q.onnx", full_check=True)


@pytest.mark.parametrize("external", [False, True])
def test_a_spilled_model_writes_the_same_files(chain, tmp_path, external):
    if external:
        OnnxModel.from_file(chain).write(chain, apart=True)
    for name in ("scratch", "other", "plain", "spilled"):
        (tmp_path / name).mkdir()
    plain = OnnxModel.from_file(chain).write(tmp_path / "plain/m.onnx")
    moved_twice = OnnxModel.from_file(chain).spilled(tmp_path / "scratch").spilled(tmp_path / "other")
    spilled = moved_twice.write_draft(tmp_path / "spilled/m.onnx")
    assert len(plain) == 1 + external
    assert [file.read_bytes() for file in spilled] == [file.read_bytes() for file in plain]


def test_only_the_whole_model_and_the_choice_run_on_all_samples(chain, trials, tmp_path):
    steps = []
    options = CompileOptions(quantize="dynamic", min_snr_db=32)
    report = edgehaul.compile(chain, tmp_path / "q.onnx", options, inputs=samples(12), on_progress=steps.append)

    assert 0 < report.quantization.quantized_nodes < COUNT
    assert [trial.runs for trial in trials if trial.runs > 3] == [12, 12]
    announced = [step.detail for step in steps if step.detail.startswith("trial")]
    assert len(announced) == len(trials) and announced[0] == f"trial 1, with {COUNT} of {COUNT} nodes"


def test_a_choice_that_misses_on_a_quieter_sample_is_made_again(save, tmp_path):
    """Outliers that the weights ignore make a layer noisy. The last sample alone has them for the second layer."""
    weight = np.eye(32, dtype=np.float32)
    weight[0] = 0
    source = save(
        """g (float[64, 32] a, float[64, 32] b, float[64, 32] c) => (float[64, 32] y) {
            [first] p = MatMul(a, w)  [second] q = MatMul(b, w)  [third] r = MatMul(c, w)  y = Sum(p, q, r)
        }""",
        w=weight,
    )
    inputs = [{name: noise(64, 32, seed=3 * n + i) for i, name in enumerate("abc")} for n in range(8)]
    for sample in inputs[:-1]:
        sample["a"][0, 0] = 500
    inputs[-1]["b"][0, 0] = 150

    report = edgehaul.compile(source, tmp_path / "q.onnx", CompileOptions(quantize="dynamic"), inputs=inputs)

    assert report.quantization.kept_in_float == ("first", "second")
    assert all(output.passed for output in report.comparison)


@pytest.mark.parametrize("method", ["static", "dynamic", "weights", "fp16"])
def test_a_weight_of_a_subgraph_that_is_stored_as_a_list_is_shared_too(save, trials, tmp_path, method):
    source = save(
        f"""g (float[16, {WIDTH}] h0) => (float[16, {WIDTH}] y) {{
            top = ReduceMax<keepdims = 0>(h0)  positive = Cast<to = 9>(top)
            y = If(positive) <
                then_branch = t () => (float[16, {WIDTH}] a) {{ a = MatMul(h0, w) }},
                else_branch = e () => (float[16, {WIDTH}] b) {{ b = Neg(h0) }}
            >
        }}"""
    )
    model = onnx.load(source)
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, (WIDTH, WIDTH), noise(WIDTH * WIDTH, seed=0))
    model.graph.node[-1].attribute[0].g.initializer.append(weight)
    onnx.save(model, source)
    options = CompileOptions(quantize=method, calibration=samples(2) if method == "static" else None)

    report = edgehaul.compile(source, tmp_path / "q.onnx", options, inputs=samples(2))

    assert report.quantization.quantized_nodes and report.data_file is None
    assert max(trial.size_bytes for trial in trials) < WEIGHT_BYTES / 4
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
