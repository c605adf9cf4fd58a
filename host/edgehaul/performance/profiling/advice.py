"""Whether another back end is worth trying, judged from where a profile's time went."""

from __future__ import annotations

from edgehaul.performance.profiling.session import Session
from edgehaul_core.backend_specs import BUILT_IN, BackendSpec
from edgehaul_core.telemetry import Hardware

_WORTH_MS = 0.5
"""A faster model spends much of a request outside the runtime."""
_DOMINANT = 0.5


def other_backends(session: Session) -> tuple[str, ...]:
    """Sentences for the user. They rest on rules of thumb, so each ends in a measurement."""
    hardware, on_cpu = session.hardware, all(layer.unit == "CPU" for layer in session.layers)
    if not (hardware and session.layers and on_cpu) or session.simulated or session.latency_ms.p50 < _WORTH_MS:
        return ()
    advice = [f"the device's {each.name} was not used" for each in hardware.accelerators[:1]]
    for spec in BUILT_IN.values():
        share = sum(layer.share for layer in session.layers if any(part in layer.op for part in spec.often_faster_at))
        if spec.name != session.backend and share >= _DOMINANT and spec.often_faster_on in (None, hardware.machine):
            fetch = "" if _has(hardware, spec) else f" (`deploy agent install --backend {spec.name}` brings it)"
            advice.append(f"{share:.0%} of the time is in layers that {spec.name} may run faster{fetch}")
    return (*advice, "`deploy tune` measures every back end that the device has") if advice else ()


def _has(hardware: Hardware, spec: BackendSpec) -> bool:
    return all(library.distribution in hardware.versions for library in spec.libraries)
