import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgehaul.check import make_reference
from edgehaul_core.comparison import Tolerance
from edgehaul_core.errors import CheckFailedError, InvalidInputError, UnsupportedModelError
from support.backends import running
from support.models import assert_close
from support.tflite_files import tensor, write_relu, write_tflite


def own_answer(path):
    """Random inputs, and what LiteRT's interpreter makes of them with no Edgehaul in between."""
    interpreter, generator, inputs = Interpreter(str(path)), np.random.default_rng(1), {}
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        spread = 127 if detail["dtype"] == np.int8 else 1
        inputs[detail["name"]] = generator.uniform(-spread, spread, detail["shape"]).astype(detail["dtype"])
        interpreter.set_tensor(detail["index"], inputs[detail["name"]])
    interpreter.invoke()
    return inputs, {out["name"]: interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()}


def test_every_real_model_is_pushed_checked_and_answers_as_litert_does(board, data, tmp_path):
    paths = sorted(data.glob("tflite/*.tflite"))
    assert len(paths) == 3
    for path in paths:
        pushed = board.push(path)
        assert (pushed.backend, pushed.check) == ("litert", "passed")
        inputs, expected = own_answer(path)
        outputs = board.run(path.stem, inputs)
        assert outputs.keys() == expected.keys()
        for name, array in expected.items():
            assert_close(outputs[name], array, atol=1e-6)
    np.savez(tmp_path / "in.npz", **inputs)
    np.savez(tmp_path / "out.npz", **{name: ~array for name, array in expected.items()})
    with pytest.raises(CheckFailedError, match=r"signal-to-noise.*still serving"):
        board.push(path, inputs=tmp_path / "in.npz", expected=tmp_path / "out.npz")


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("dtln_1", Tolerance(1e-3)),
        ("kws_hybrid", Tolerance(min_snr_db=26)),
        ("resnet8_int8", Tolerance(min_snr_db=26, zero_points={"Identity_int8": -128})),
    ],
)
def test_the_precision_picks_the_tolerance(data, name, tolerance):
    assert make_reference(data / f"tflite/{name}.tflite").tolerance == tolerance


def test_without_the_extra_the_check_is_skipped_unless_there_is_a_source(tmp_path, save, monkeypatch):
    path = write_relu(tmp_path / "m.tflite")
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    reference = make_reference(path)
    assert reference.inputs and "`litert` extra" in reference.skip_reason and "ai-edge-litert" in reference.skip_reason
    assert make_reference(path, source=save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")).expected


def test_free_dimensions_follow_the_inputs_and_sizes_that_clash_do_no_harm(tmp_path):
    path = write_tflite(tmp_path / "m", "ADD", [tensor("a", (-1, 2)), tensor("b", (-1, 2))], [tensor("y", (-1, 2))])
    three, five = np.ones((3, 2), np.float32), np.ones((5, 2), np.float32)
    with running("litert", path, threads=3) as (model, description):
        assert description.provider.endswith("3 threads")
        assert model.run({"a": three, "b": three})["y"].tolist() == [[2, 2]] * 3
        with pytest.raises(InvalidInputError, match="rejected its inputs"):
            model.run({"a": three, "b": five})
        assert model.run({"a": five, "b": five})["y"].tolist() == [[2, 2]] * 5


def test_text_goes_in_and_comes_out(tmp_path):
    inputs = [tensor("words", (2,), "STRING"), tensor("which", (1,), "INT32")]
    with running("litert", write_tflite(tmp_path / "m", "GATHER", inputs, [tensor("y", (1,), "STRING")])) as (model, _):
        answer = model.run({"words": np.array(["a", "größe"], object), "which": np.array([1], np.int32)})
    assert answer["y"].tolist() == ["größe"]


@pytest.mark.parametrize(
    ("operator", "message"),
    [("Mine", "custom operator Mine,"), ("FlexErf", "FlexErf.*SELECT_TF_OPS"), ("edgetpu-custom-op", "Edge TPU")],
)
def test_an_operator_that_litert_lacks_is_named(tmp_path, operator, message):
    path = write_tflite(tmp_path / "m", operator, [tensor("x", (-1, 4))], [tensor("y")])
    with pytest.raises(UnsupportedModelError, match=message), running("litert", path):
        pass
