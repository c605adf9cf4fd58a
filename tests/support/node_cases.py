"""ONNX's own operator test cases, converted to another opset and judged under ONNX Runtime."""

import warnings
from functools import cache

import numpy as np
import onnx
import onnx.version_converter
from onnx.backend.test.case.node import collect_testcases

import edgehaul_core  # noqa: F401  Switches ONNX Runtime's telemetry off.
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import all_nodes
from edgehaul.compiler.opsets import convert_opset
from edgehaul.compiler.opsets.converter import model_opset
from edgehaul_core.errors import UnsupportedModelError

RIGHT, WRONG, INVALID, REFUSED, NOT_RUN, RUNTIME = "right", "wrong", "invalid", "refused", "not run", "runtime's fault"
"""NOT_RUN is a valid model that the runtime cannot run. RUNTIME gives the same wrong outputs as its source."""


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return sorted((case for case in cases if not _is_random(case)), key=lambda case: case.name)


def cases_for(opset, upward=False):
    known = ((case, model_opset(case.model)) for case in all_cases())
    return [case for case, own in known if own and (own < opset if upward else own > opset)]


def with_edgehaul(model, opset):
    draft = OnnxModel(model, {}).copy()
    try:
        convert_opset(draft, opset)
    except UnsupportedModelError:
        return None
    return draft.model


def with_version_converter(model, opset):
    try:
        return onnx.version_converter.convert_version(model, opset)
    except Exception:  # noqa: BLE001  It fails in many ways.
        return None


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def judge(case, converted):
    if converted is None:
        return REFUSED
    if not is_valid(converted):
        return INVALID
    inputs, expected = ([_plain(value) for value in values] for values in case.data_sets[0])
    outputs = _run(converted, inputs)
    if outputs is None:
        return NOT_RUN
    if _same(outputs, expected, case.atol):
        return RIGHT
    return RUNTIME if _same(outputs, _run(case.model, inputs), case.atol) else WRONG


def _is_random(case):
    random = any(node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for node in all_nodes(case.model))
    return random or "training_dropout" in case.name


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _run(model, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return session.run(None, {value.name: data for value, data in zip(model.graph.input, inputs, strict=False)})
    except Exception:  # noqa: BLE001  The runtime's errors have no common base.
        return None


def _same(actual, expected, atol):
    if actual is None or expected is None:
        return actual is expected
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            _same(a, _plain(e), atol) for a, e in zip(actual, expected, strict=True)
        )
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return actual.dtype == expected.dtype and np.allclose(actual, expected, 0.01, max(atol, 1e-6), equal_nan=True)
