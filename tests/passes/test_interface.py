import numpy as np
import onnx
import pytest

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.options import CompileOptions
from edgehaul_core.errors import UsageError
from support.models import parse
from support.passes import PASSES, apply, session, untouched


def shapes(values):
    return {v.name: [d.dim_value or d.dim_param for d in v.type.tensor_type.shape.dim] for v in values}


def halving():
    return parse("""g (float[n, w] x, float[k] other) => (float[a, b] y, float[k] z) <int64[2] f = {2, 1}> {
        s = Shape(x)  h = Div(s, f)  y = ConstantOfShape(h)  z = Neg(other)
    }""")


def test_fixed_inputs_reach_the_outputs_through_computed_shapes():
    model = halving()
    assert apply("fix-input-shapes", model, input_shapes={"x": (6, 5)}) == ["Shape", "Div", "ConstantOfShape", "Neg"]
    assert shapes(model.graph.input) == {"x": [6, 5], "other": ["k"]}
    assert shapes(model.graph.output) == {"y": [3, 5], "z": ["k"]}
    assert untouched("fix-input-shapes", model, input_shapes={"x": (6, 5)})


@pytest.mark.parametrize("name", ["fix-input-shapes", "nhwc-layout"])
def test_the_interface_stays_unless_asked(name):
    assert untouched(name, halving())


def to_nhwc(model):
    PASSES["nhwc-layout"].run(OnnxModel(model, {}), CompileConfig(CompileOptions(layout="nhwc")))


def test_nhwc_transposes_each_input_and_output_of_four_axes():
    model = parse("""g (float[n, 2, 3, 4] x, float[4] row) => (float[n, 2, 3, 4] y, float[n, 24] z, float[n, 2, 3, 4] x)
        <bool yes = {1}> {
        y = If(yes) <then_branch = a () => (p) { p = Add(x, row) }, else_branch = b () => (q) { q = Neg(x) }>
        z = Flatten(y)
    }""")
    x, row = np.arange(24, dtype="f").reshape(1, 2, 3, 4), np.arange(4, dtype="f")
    to_nhwc(model)
    onnx.checker.check_model(model, full_check=True)
    assert shapes(model.graph.input) == {"x": ["n", 3, 4, 2], "row": [4]}
    assert shapes(model.graph.output) == {"y": ["n", 3, 4, 2], "z": ["n", 24], "x": ["n", 3, 4, 2]}
    outputs = session(model).run({"x": x.transpose(0, 2, 3, 1), "row": row})
    np.testing.assert_array_equal(outputs["y"], (x + row).transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(outputs["z"], (x + row).reshape(1, 24))
    np.testing.assert_array_equal(outputs["x"], x.transpose(0, 2, 3, 1))


def test_nhwc_needs_four_axes_somewhere():
    with pytest.raises(UsageError, match="four axes"):
        to_nhwc(halving())
