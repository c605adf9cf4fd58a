"""The `openvino` back end on this machine's CPU. Its GPU and NPU are a double of OpenVINO's `Core`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from edgehaul import BackendError, CompileOptions, InvalidInputError, ProfileOptions, UnsupportedModelError
from edgehaul.install.platforms import Platform, plan_for
from edgehaul.performance.profiling.advice import other_backends
from edgehaul_agent.backends import cpu, openvino
from edgehaul_agent.backends.openvino import device
from edgehaul_core.messages import DeviceSettings
from support import models
from support.backends import running

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256), np.float32)
PAIRS = "shape = Constant<value = int64[2] {-1, 2}>() pairs = Reshape(x, shape)"
POSITIONS = "n = Size(x) a = Constant<value_int = 0>() b = Constant<value_int = 1>() positions = Range(a, n, b)"
DENSE = "g (float[N, 256] x) => (float[N, 256] y) { y = MatMul(x, w) }"


def test_what_an_install_and_a_worker_import_leaves_the_telemetry_out():
    imports = plan_for(Platform("x86_64", "3.11.2", "2.36"), ["openvino"]).imports
    (module,) = (name for name in imports if "openvino" in name)
    loaded = (
        "print([name for name, module in sys.modules.items() if module and ('o_telemetry' in name or 'ovc' in name)])"
    )
    code = f"import sys, {module}; assert sys.modules['openvino']; {loaded}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == "[]"


def test_it_computes_in_float32_unless_asked(save):
    path, x = save(DENSE, w=WEIGHTS), np.random.default_rng(1).standard_normal((8, 256), np.float32)

    def error(**options):
        with running(openvino, path, **options) as (model, description):
            return np.abs(model.run({"x": x})["y"] - x @ WEIGHTS).max(), description.provider

    assert error()[0] < 1e-3 and error()[1].endswith("in float32")
    if "fast_math" in openvino.probe(DeviceSettings()).run_options:
        assert 1e-2 < error(fast_math=True)[0] < 1


def test_tensors_keep_their_names_and_types_and_bad_sizes_fail_only_their_request(save):
    graph = """g (float[N] a, float[M] b, int64[1] unread) => (float[N] sum, float[N] same, int64[1] n, bool[N] up) {
        sum = Add(a, b)  same = Identity(sum)  n = Shape(a)  up = Greater(a, b)
    }"""
    sample = {"a": np.float32([1, 5, 3]), "b": np.float32([2, 2, 2]), "unread": np.int64([0])}
    with running(openvino, save(graph)) as (model, description):
        assert [spec.name for spec in description.inputs] == list(sample)
        with pytest.raises(InvalidInputError):
            model.run({**sample, "b": np.float32([1, 2])})
        outputs = model.run(sample)
        model.run({**sample, "a": 2 * sample["a"]})
    expected = {"sum": np.float32([3, 7, 5]), "same": np.float32([3, 7, 5]), "n": np.int64([3])}
    for name, array in {**expected, "up": np.array([False, True, True])}.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


def test_an_integer_that_would_wrap_around_is_refused(save):
    with running(openvino, save("g (int64[N] x) => (int64[N] y) { y = Add(x, one) }", one=np.int64([1]))) as (model, _):
        assert model.run({"x": np.int64([-(2 * 10**9), 2 * 10**9])})["y"].tolist() == [1 - 2 * 10**9, 1 + 2 * 10**9]
        for value in (2**31, -(2**40)):
            with pytest.raises(InvalidInputError, match=f"'x' holds {value}.*32 bits"):
                model.run({"x": np.int64([1, value])})


@pytest.mark.parametrize(
    ("node", "k", "sound", "faulty", "cause"),
    [
        ("y = Add(x, k)", [2 * 10**9], [10**8 + 1, -7], [2 * 10**8], "32 bits"),
        ("y = Sub(x, k)", [1_700_000_000], [1_800_000_001], [-(10**9)], "32 bits"),
        ("y = Mul(x, k)", [-31], [2**25 + 1, 0, -5], [2**27], "32 bits"),
        ("y = Mul(x, x)", 0, [46_001, -46_001], [2**16], "32 bits"),
        ("y = CumSum(x, k)", 0, [10**9, 10**9 + 1], [10**9] * 5, "32 bits"),
        ("f = Cast<to = 1>(x) s = Mul(f, f) y = Cast<to = 7>(s)", 0, [4096], [2**16], "32 bits"),
        ("y = Mod(x, k)", [3], [2**24 - 1, -7], [2**24 + 1], "2\\^24"),
        ("y = Div(x, k)", [3], [2**24 - 1, 2**24 - 2, -7], [2**30 + 1], "2\\^24"),
        ("y = Pow(x, k)", [2], [4095], [4097], "2\\^24"),
        ("y = ReduceSum(x)", 0, [2**23, 3], [2**23, 2**23, 1], "2\\^24"),
        ("y = Gather(k, x)", [5, 6, 7], [2, -3, 0], [1, 3], "out of range, at Gather"),
        ("y = ReduceMin(x)", 0, [2**31 - 1, 3], [2**24 + 1], "2\\^24"),
        ("y = Gather(x, k)", [0, 3], [5, 6, 7, 8], [5, 6, 7], "out of range"),
        (f"{POSITIONS} y = Gather(k, positions)", [5, 6, 7], [0, 0, 0], [0, 0, 0, 0], "out of range"),
        ("y = Gather(k, x)", [5, 6, 7], [], [-4], "out of range"),
        (f"{PAIRS} y = GatherND(k, pairs)", [[5, 6, 7], [8, 9, 1]], [1, -3], [0, 3], "out of (bounds|range)"),
    ],
)
def test_integers_give_onnx_runtimes_answer_or_are_refused(save, node, k, sound, faulty, cause):
    path = save(f"g (int64[N] x) => (int64[M] y) {{ {node} }}", k=np.int64(k))
    with running(cpu, path) as (reference, _), running(openvino, path) as (model, _):
        with pytest.raises(InvalidInputError, match=cause):
            model.run({"x": np.int64(faulty)})
        sample = {"x": np.int64(sound)}
        np.testing.assert_array_equal(model.run(sample)["y"], reference.run(sample)["y"], strict=True)


def test_a_constant_beyond_32_bits_is_refused_in_arithmetic_and_not_as_the_end_of_a_slice(save):
    graph, weights = "g (int64[N] x) => (int64[M] y) {{ y = {} }}", {"k": np.int64([2**40]), "one": np.int64([1])}
    with running(openvino, save(graph.format("Slice(x, one, k)"), **weights)) as (model, _):
        assert model.run({"x": np.int64([1, 2, 3])})["y"].tolist() == [2, 3]
    path = save(graph.format("Add(x, k)"), **weights)
    with pytest.raises(UnsupportedModelError, match=r"32 bits.*a constant of Add"), running(openvino, path):
        pass


def test_a_model_that_it_cannot_take_is_refused_with_the_cause(save):
    graph = "g (float[2, 2] x) => (float y) { y = Det(x) }"
    with pytest.raises(UnsupportedModelError, match="lacks the operators Det"), running(openvino, save(graph)):
        pass
    graph = "g (double[2] x) => (double[2] y) { y = Neg(x) }"
    with pytest.raises(UnsupportedModelError, match="float64"), running(openvino, save(graph)):
        pass
    with pytest.raises(BackendError, match=r"no device 9, only 0 \(CPU\)"):
        openvino.probe(DeviceSettings(device_index=9))


def test_a_gpu_computes_in_float32_and_an_npu_only_if_float16_is_allowed(save, monkeypatch, tmp_path):
    real, configs = device._core(), {}

    class Core:
        available_devices = ("NPU", "CPU", "GPU")
        read_model = real.read_model

        def get_property(self, name, key):
            return {"FULL_DEVICE_NAME": f"Intel {name}", "OPTIMIZATION_CAPABILITIES": ["FP16", "INT8"]}[key]

        def compile_model(self, model, name, config):
            configs[name] = config
            return real.compile_model(model, "CPU")

    monkeypatch.setattr(device, "_core", Core)
    path, more = save(DENSE, w=WEIGHTS), {"cache": tmp_path / "cache"}
    with running(openvino, path, settings=DeviceSettings(1), **more) as (_, description):
        assert "on the GPU" in description.provider and configs["GPU"]["INFERENCE_PRECISION_HINT"] == "f32"
    with (
        pytest.raises(UnsupportedModelError, match="--fp16"),
        running(openvino, path, settings=DeviceSettings(2), **more),
    ):
        pass
    with running(openvino, path, settings=DeviceSettings(2), fp16=True, **more):
        assert configs["NPU"]["CACHE_DIR"].startswith(str(tmp_path))


def test_int8_serves_to_many_callers_and_its_layers_name_their_nodes(board, tmp_path):
    path, random = models.convolutional(tmp_path / "net.onnx"), np.random.default_rng(0)
    spec = board.inspect(path, backend="openvino").inputs[0]
    shape = [size if isinstance(size, int) else 1 for size in spec.shape]
    samples = [{spec.name: random.random(shape, np.float32)} for _ in range(8)]
    options = CompileOptions(quantize="static", calibration=samples[:4])
    pushed = board.push(path, backend="openvino", compile=options, inputs=samples[4:])
    assert (pushed.check, pushed.backend) == ("passed", "openvino") and pushed.compiled["quantization"]
    alone = [board.run("net", sample) for sample in samples]
    with ThreadPoolExecutor(4) as callers:
        for together, answer in zip(callers.map(lambda s: board.run("net", s), samples * 5), alone * 5, strict=True):
            for name in answer:
                np.testing.assert_allclose(together[name], answer[name], atol=1e-5)
    session = board.profile("net", ProfileOptions(runs=5))
    assert any("Conv" in layer.op and layer.source_nodes for layer in session.layers)

    def advice(p50_ms, op):
        point = replace(session.points[0], latency_ms=replace(session.latency_ms, p50=p50_ms))
        layers = tuple(replace(layer, op=op) for layer in session.layers)
        hardware = replace(session.hardware, machine="x86_64", accelerators=(), versions={})
        return " ".join(
            other_backends(replace(session, backend="cpu", points=(point,), layers=layers, hardware=hardware))
        )

    assert "100% of the time" in advice(5, "FusedConv") and "install --backend openvino" in advice(5, "Conv")
    assert advice(0.1, "Conv") == advice(5, "LSTM") == ""
