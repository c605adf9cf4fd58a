"""Driving one graph pass."""

import numpy as np
import onnx

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import all_nodes
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.passes import FIRST, LAST, REPEATED
from edgehaul.compiler.targets import Target
from edgehaul.samples import generated_samples
from edgehaul_core.comparison import Tolerance, describe_failures
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from support.comparing import compare
from support.models import parse

PASSES = {step.name: step for step in (*FIRST, *REPEATED, *LAST)}


def session(model):
    return OrtSession(model.SerializeToString(), session_options(optimize=False))


def apply(name, model, target=None, **options):
    """Runs one pass, and holds it to the contract of all: valid, equal in effect, honest about changes."""
    source = OnnxModel(model, {}).copy().model
    result = PASSES[name].run(OnnxModel(model, {}), CompileConfig(CompileOptions(**options), target or Target()))
    assert result.modified == bool(result.detail) == (model != source)
    if result.modified:
        onnx.checker.check_model(model, full_check=True)
        old, new = session(source), session(model)
        sample = next(generated_samples(new.inputs))
        assert not describe_failures(compare(new.run(sample), old.run(sample), Tolerance()))
        assert model.graph.output == source.graph.output or options.get("input_shapes")
    return operators(model)


def operators(model):
    return [node.op_type for node in all_nodes(model)]


def build(inputs, body, outputs="y", opset=17, nested=False, **weights):
    """A model with float outputs. A weight given as a tuple is a random one of that shape.

    `nested` puts the body in the taken branch of an If, with the inputs and weights outside it.
    """
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.uniform(0.5, 1.5, value).astype("f") if isinstance(value, tuple) else np.asarray(value)
        for name, value in weights.items()
    }
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    if nested:
        outputs = " ".join(f"outer_{name}" for name in outputs.split())
        others = ", ".join(f"other_{name}" for name in outputs.split())
        empty = " ".join(f"other_{name} = Constant<value_floats = [0.0]>()" for name in outputs.split())
        body = f"""{outputs.replace(" ", ", ")} = If(taken) <
            then_branch = a () => ({results}) {{ {body} }}, else_branch = b () => ({others}) {{ {empty} }}>"""
        results = ", ".join(f"float[] {name}" for name in outputs.split())
        arrays["taken"] = np.array(True)
    model = parse(f"g ({inputs}) => ({results}) {{ {body} }}", opsets=f'"": {opset}', **arrays)
    # The checker wants a rank on each output, and a run shows it.
    running = session(model)
    values = running.run(next(generated_samples(running.inputs)))
    for output in model.graph.output:
        output.type.tensor_type.shape.SetInParent()
        for _ in values[output.name].shape:
            output.type.tensor_type.shape.dim.add()
    return model


def remaining(name, model, **goal):
    """The operators after the pass, as one string and without those that `nested` adds."""
    return " ".join(op_type for op_type in apply(name, model, **goal) if op_type not in ("If", "Constant"))


def untouched(name, model, **goal):
    before = model.SerializeToString()
    apply(name, model, **goal)
    return model.SerializeToString() == before
