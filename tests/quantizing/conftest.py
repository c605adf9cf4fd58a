from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgehaul.checking import Reference, load_on_host
from edgehaul.compiling.goal import Goal
from edgehaul.compiling.graph.draft import Draft
from edgehaul.compiling.graph.walking import all_nodes
from edgehaul.compiling.options import CompileOptions
from edgehaul.compiling.quantizing.quantizer import quantize
from edgehaul.compiling.quantizing.report import QuantizationReport
from edgehaul.compiling.targets import TARGETS
from edgehaul_core.comparison import FLOAT16_TOLERANCE, Tolerance, compare, describe_failures
from edgehaul_core.headers import external_paths, read_header


@dataclass
class Result:
    path: Path
    report: QuantizationReport
    outputs: dict
    expected: dict

    @property
    def model(self):
        return onnx.load(self.path)

    def count(self, op):
        return sum(node.op_type == op for node in all_nodes(self.model))

    def weight(self, name):
        return next(onnx.numpy_helper.to_array(t) for t in self.model.graph.initializer if t.name == name)


@pytest.fixture
def quantized(tmp_path, capfd):
    """Quantizes a file, and holds each result to what all must be: valid, alike at the edges, in budget, silent."""

    def run(source, samples, method, *, snr_db=26, target=TARGETS["cpu"], calibration=None, **options):
        session = load_on_host(source, optimize=False)
        expected = tuple(map(session.run, samples))
        tolerance = Tolerance(FLOAT16_TOLERANCE) if method == "fp16" else Tolerance(min_snr_db=snr_db)
        draft, report = quantize(
            Draft.read(source, external_paths(source, read_header(source))),
            Goal(CompileOptions(quantize=method, **options), target),
            Reference(tuple(samples), expected, tolerance, generated=False),
            lambda: iter(calibration or samples),
            tmp_path,
        )
        path = tmp_path / "quantized.onnx"
        draft.write(path)
        onnx.checker.check_model(path, full_check=True)
        result = load_on_host(path, optimize=True)
        for ours, theirs in zip(result.inputs + result.outputs, session.inputs + session.outputs, strict=True):
            assert (ours.name, ours.dtype) == (theirs.name, theirs.dtype)
        for sample, answer in zip(samples, expected, strict=True):
            outputs = result.run(sample)
            assert not describe_failures(compare(outputs, answer, tolerance))
        assert capfd.readouterr() == ("", "")
        return Result(path, report, outputs, answer)

    return run


@pytest.fixture
def case(data):
    """A model of the shared cases, and its sample."""
    return lambda name: (data / "cases" / f"{name}.onnx", [{"x": np.load(data / "cases" / f"{name}.input.npy")}])
