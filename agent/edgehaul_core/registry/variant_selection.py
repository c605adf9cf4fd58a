"""Which of a publication's variants suit a device."""

from __future__ import annotations

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.registry.edition import Publication, Variant


def variants_for(publication: Publication, default_backend: str, machine: str) -> list[Variant]:
    """Return the suitable variants in the order in which to try them.

    That is the publisher's order, except that a device whose back end is not `cpu` tries its own back end first. A
    simulator variant is used only if the simulator is the device's back end, where it replaces the simulated one.
    """
    backends = {variant.manifest.backend for variant in publication.variants}
    simulators = {name: spec.simulates for name in backends if (spec := BACKENDS.get(name)) and spec.simulates}
    excluded = {simulated if name == default_backend else name for name, simulated in simulators.items()}
    suited = [
        variant
        for variant in publication.variants
        if variant.machine in (None, machine) and variant.manifest.backend not in excluded
    ]
    return sorted(suited, key=lambda variant: default_backend == "cpu" or variant.manifest.backend != default_backend)
