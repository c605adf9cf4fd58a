from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgehaul.check import load_on_host, make_reference
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import all_nodes
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.quantization.quantizer import quantize
from edgehaul.compiler.quantization.report import QuantizationReport
from edgehaul.compiler.targets import TARGETS
from edgehaul_core.comparison import describe_failures
from edgehaul_core.formats import external_paths, read_header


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
        reference = make_reference(source, inputs=samples, min_snr_db=None if method == "fp16" else snr_db)
        reference = reference.at(reference.precision.after(method))
        draft, report = quantize(
            OnnxModel.read(source, external_paths(source, read_header(source))),
            CompileConfig(CompileOptions(quantize=method, **options), target),
            reference,
            lambda: iter(calibration or samples),
            tmp_path,
        )
        path = tmp_path / "quantized.onnx"
        draft.write(path)
        onnx.checker.check_model(path, full_check=True)
        result = load_on_host(path, optimize=True)
        for ours, theirs in zip(result.inputs + result.outputs, session.inputs + session.outputs, strict=True):
            assert (ours.name, ours.dtype) == (theirs.name, theirs.dtype)
        answers = list(map(result.run, samples))
        assert not describe_failures(reference.judge(answers))
        assert capfd.readouterr() == ("", "")
        return Result(path, report, answers[-1], reference.expected[-1])

    return run


@pytest.fixture
def case(data):
    """A model of the shared cases, and its sample."""
    return lambda name: (data / "cases" / f"{name}.onnx", [{"x": np.load(data / "cases" / f"{name}.input.npy")}])
