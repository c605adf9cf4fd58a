"""Looking an operator up among a runtime's kernels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN, qualified
from edgehaul_core.messages import Kernel


@dataclass(frozen=True, order=True)
class MissingKernel:
    """`types` is empty when the operator has no kernel at all in that opset. `opset` is 0 if the model names none."""

    op: str
    opset: int
    types: tuple[str, ...] = ()

    def __str__(self) -> str:
        opset = f" (opset {self.opset})" if self.opset else ""
        return f"{self.op}{opset}" + (f" on {', '.join(self.types)}" if self.types else "")


def split(operator: str) -> tuple[str, str]:
    """The domain and the name of an operator, as headers spell it."""
    domain, _, name = operator.rpartition(":")
    return domain or DEFAULT_DOMAIN, name


class KernelTable:
    def __init__(self, kernels: Iterable[Kernel]) -> None:
        self._kernels: dict[str, list[Kernel]] = {}
        for kernel in kernels:
            self._kernels.setdefault(qualified(kernel.domain, kernel.op), []).append(kernel)

    def covers(self, operator: str, opsets: Mapping[str, int]) -> bool:
        opset = opsets.get(split(operator)[0], 0)
        return bool(self.candidates(operator, opset, opset))

    def candidates(self, operator: str, since: int, opset: int) -> list[Kernel]:
        """The kernels for an operator whose definition in `opset` dates from `since`. With no opset, 0, all."""
        return [
            kernel
            for kernel in self._kernels.get(operator, ())
            if not opset or (kernel.first_opset <= opset and since <= (kernel.last_opset or opset))
        ]


def takes(kernel: Kernel, types: Mapping[str, str]) -> bool:
    """Whether the kernel serves a node that binds the schema's type variables so. Unbound ones fit anything."""
    for constraint in kernel.types:
        actual = types.get(constraint.name)
        # The runtime casts around a float16 node that only has a float kernel.
        cast = actual == "float16" and "float" in constraint.allowed
        if actual is not None and actual not in constraint.allowed and not cast:
            return False
    return True
