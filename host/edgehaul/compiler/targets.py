"""What a model is compiled for: a name from `--target`, or a device that has said what it accepts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from edgehaul_core.backend_specs import BACKENDS, MACHINE_TARGETS
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import Capabilities

ARM, X86 = MACHINE_TARGETS["arm"], MACHINE_TARGETS["x86"]


@dataclass(frozen=True)
class Target:
    """The default is any ONNX runtime. What is None or empty is not known.

    `max_opsets` spells the standard domain ai.onnx.
    `fused_conv` says that the runtime has ONNX Runtime's FusedConv; `int8` that it computes on 8-bit integers.
    `symmetric_int8` says that its engine takes only zero points of 0, and only QuantizeLinear and DequantizeLinear.
    `own_format` is the one format that a back end runs in place of ONNX.
    """

    name: str | None = None
    backend: str | None = None
    machine: str | None = None
    fused_conv: bool = False
    int8: bool = False
    symmetric_int8: bool = False
    own_format: str | None = None
    simulated: bool = False
    cpu_features: tuple[str, ...] = ()
    max_ir_version: int | None = None
    max_opsets: Mapping[str, int] = field(default_factory=dict)

    @property
    def formats(self) -> tuple[str, ...]:
        """Those that a user may give, which include ONNX if the back end has a converter."""
        spec = BACKENDS[self.backend] if self.backend else None
        return (*spec.formats, *["onnx"] * bool(spec.converter)) if spec else ("onnx",)

    def on(self, capabilities: Capabilities) -> Target:
        """This target as one device offers it. Raises BackendError if the device has another architecture."""
        if self.machine and capabilities.machine != self.machine:
            raise BackendError(f"the target {self.name} needs {self.machine}, and the device is {capabilities.machine}")
        return replace(
            self,
            machine=capabilities.machine,
            cpu_features=capabilities.cpu_features,
            max_ir_version=capabilities.max_ir_version,
            max_opsets=capabilities.max_opsets,
        )


class _Targets(Mapping[str, Target]):
    """One target for each back end, and those of `MACHINE_TARGETS`."""

    def __getitem__(self, name: str) -> Target:
        spec = BACKENDS["cpu" if name in MACHINE_TARGETS else name]
        return Target(
            name,
            spec.name,
            MACHINE_TARGETS.get(name),
            fused_conv=spec.fused_conv,
            int8=spec.int8,
            symmetric_int8=spec.symmetric_int8,
            own_format=None if "onnx" in spec.formats else spec.formats[0],
            simulated=spec.simulates is not None,
        )

    def __contains__(self, name: object) -> bool:
        return name in MACHINE_TARGETS or name in BACKENDS

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(["cpu", *MACHINE_TARGETS, *BACKENDS]))

    def __len__(self) -> int:
        return len(MACHINE_TARGETS) + len(BACKENDS)


TARGETS: Mapping[str, Target] = _Targets()
TARGET_NAMES = TARGETS.keys()


def common_to(names: Sequence[str]) -> Target:
    """What one file may rely on if it must run on each of `names`."""
    targets = [TARGETS[name] for name in names]
    if len(targets) < 2:
        return targets[0] if targets else Target()
    return Target(
        ",".join(names),
        fused_conv=all(target.fused_conv for target in targets),
        int8=all(target.int8 for target in targets),
        symmetric_int8=any(target.symmetric_int8 for target in targets),
    )
