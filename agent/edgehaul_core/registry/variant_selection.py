"""Which of a publication's variants suit a device."""

from __future__ import annotations

from edgehaul_core.registry.edition import Publication, Variant

_SIMULATOR = "ascend-sim"


def variants_for(publication: Publication, default_backend: str, machine: str) -> list[Variant]:
    """Return the suitable variants in the order in which to try them.

    That is the publisher's order, except that a device whose back end is not `cpu` tries its own back end first. A
    simulator variant is used only if the simulator is the device's back end, where it replaces the Ascend variant.
    """
    backends = {variant.manifest.backend for variant in publication.variants}
    excluded = "ascend" if default_backend == _SIMULATOR and _SIMULATOR in backends else _SIMULATOR
    suited = [
        variant
        for variant in publication.variants
        if variant.machine in (None, machine) and variant.manifest.backend != excluded
    ]
    return sorted(suited, key=lambda variant: default_backend == "cpu" or variant.manifest.backend != default_backend)
