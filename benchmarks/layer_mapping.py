"""How much layer time leads back to the source: `python benchmarks/layer_mapping.py MODEL... [--quantize MODE]`.

Each model is compiled and traced on the device `local`. As a test of the mapping's truth, every convolution and
matrix product of the source should be behind exactly one layer that computes such a thing.
"""

from __future__ import annotations

import argparse
import os
import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import edgehaul
from edgehaul.common.progress import silent
from edgehaul.device import connector_for
from edgehaul.performance.profiling.layers import trace_layers
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import stage_model
from edgehaul_core.formats.onnx.graph import read_wiring

PRODUCT = re.compile("Conv|MatMul|Gemm|Attention")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--quantize")
    arguments = parser.parse_args()
    options = PushOptions(compile=edgehaul.CompileOptions(quantize=arguments.quantize).validated())
    with ExitStack() as undo:
        os.environ["EDGEHAUL_HOME"] = undo.enter_context(tempfile.TemporaryDirectory())
        device = undo.enter_context(edgehaul.connect("local"))
        undo.callback(device.stop_agent)
        context = DeviceContext.of(connector_for(device))
        for model in arguments.models:
            with (
                stage_model(context, model, options, silent) as staged_model,
                context.lease("tracing", silent) as lease,
            ):
                report = trace_layers(lease, staged_model, staged_model.subject)
            found = Counter(node for layer in report.layers if PRODUCT.search(layer.op) for node in layer.source_nodes)
            products = [node.label for node in read_wiring(model).nodes if PRODUCT.search(node.op)]
            print(
                f"{model.name}: {report.mapped_share:.1%} of the time of {len(report.layers)} layers is mapped; "
                f"{sum(found[label] == 1 for label in products)} of {len(products)} products are behind one layer"
            )


if __name__ == "__main__":
    main()
