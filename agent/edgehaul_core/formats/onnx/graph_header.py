"""What the headers of `.onnx` and `.ort` models share: both hold a graph of ONNX's operators."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Optional

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.files import format_size
from edgehaul_core.formats.model import Facts, ModelHeader

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

RANDOM_OPERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)
_QUANTIZED = re.compile(r"[Qq]uantize|Integer|QLinear|QOrdered|QGemm|QAttention|QEmbed|QMoE|NBits|Bnb4|FpQ4")


class GraphHeader(ModelHeader):
    """It is no dataclass, so that each subclass keeps its own order of these fields."""

    ir_version: int
    opsets: dict[str, int]
    producer: str
    node_count: int
    operators: tuple[str, ...]
    weight_bytes: int

    def require_fit(self, capabilities: Capabilities) -> None:
        runtime = f"the device's {capabilities.runtime}"
        if not self.opsets:
            raise UnsupportedModelError(
                f"the model has IR version {self.ir_version} and names no opset, which {runtime} requires",
                hint="Export it again with a current exporter.",
            )
        for domain, opset in self.opsets.items():
            limit = capabilities.max_opsets.get(domain, opset)
            if opset > limit:
                raise UnsupportedModelError(
                    f"the model uses opset {opset} of {domain}, and {runtime} accepts at most {limit}",
                    hint=f"Export it with opset {limit} or lower, or upgrade the device's runtime.",
                )

    def host_backend(self) -> Optional[str]:
        return "cpu"

    def onnx_operators(self) -> Optional[tuple[str, ...]]:
        return self.operators

    def named_operators(self) -> tuple[str, ...]:
        return self.operators

    def random_operators(self) -> list[str]:
        return [name for name in self.operators if name in RANDOM_OPERATORS]

    def is_quantized(self) -> bool:
        return any(map(_QUANTIZED.search, self.operators))

    def facts(self) -> Facts:
        yield "IR version", self.ir_version
        yield "opsets", ", ".join(f"{domain} {opset}" for domain, opset in self.opsets.items()) or "none"
        yield "producer", self.producer
        yield "nodes", self.node_count
        yield "weights", format_size(self.weight_bytes)
