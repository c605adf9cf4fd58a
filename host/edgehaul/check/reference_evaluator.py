"""Runs a model that is newer than the host's runtime. It avoids the opset converter, which is what gets checked."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

from edgehaul.check.host_runtime import HostLimits
from edgehaul.check.onnx_file import read_onnx
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import OnnxHeader
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN
from edgehaul_core.runtimes.ort_session import OrtSession
from edgehaul_core.tensors import Array, Tensors, rejection


def load_newer(
    path: Path, header: OnnxHeader, limits: HostLimits, options: ort.SessionOptions
) -> OrtSession | Evaluated:
    """Load the model in ONNX Runtime if only its version numbers are too new, or else in ONNX's slow evaluator."""
    known = {DEFAULT_DOMAIN: onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    for domain, opset in header.opsets.items():
        if opset > known.get(domain, opset):
            raise UnsupportedModelError(
                f"{path.name} uses opset {opset} of {domain}, and this host's onnx knows at most {known[domain]}",
                hint="Upgrade the onnx package.",
            )
    names = {operator.rpartition(":")[2] for operator in header.operators}
    for schema in onnx.defs.get_all_schemas_with_history():
        domain = schema.domain or DEFAULT_DOMAIN
        supported, used = limits.max_opsets.get(domain, 0), header.opsets.get(domain, 0)
        if schema.name in names and supported < schema.since_version <= used:
            return Evaluated(path, header)
    model = read_onnx(path)
    limits.clamp(model)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    return OrtSession(model.SerializeToString(), options, flatten_sequences=True)


class Evaluated:
    def __init__(self, path: Path, header: OnnxHeader) -> None:
        self._header = header
        try:
            self._evaluator = ReferenceEvaluator(onnx.load(path, format="protobuf"))
        except Exception as error:  # The evaluator's exceptions share no other base.
            raise UnsupportedModelError(
                f"{path.name} is too new for this host's ONNX Runtime, and ONNX's evaluator cannot load it: {error}",
                hint="Upgrade onnxruntime, or export the model with a lower opset.",
            ) from error

    def run(self, inputs: Tensors) -> dict[str, Array]:
        names = [spec.name for spec in self._header.outputs]
        try:
            with np.errstate(all="ignore"):
                values = self._evaluator.run(names, dict(inputs))
        except Exception as error:  # The evaluator's exceptions share no other base.
            raise rejection(str(error), self._header.inputs, inputs) from error
        return {name: np.asarray(value) for name, value in zip(names, values, strict=True)}
