"""Which of a publication's variants suit a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Optional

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


def own_chip_first(variants: Sequence[Variant], chip_of: Callable[[str], Optional[str]]) -> list[Variant]:
    """Move each target's variants for the device's own chip ahead of its others. Targets keep their places.

    `chip_of` names a back end's chip, and is asked only where a target has variants for several.
    """
    ordered = list(variants)
    for target in dict.fromkeys(variant.target for variant in variants):
        places = [place for place, variant in enumerate(variants) if variant.target == target]
        rivals = [variants[place] for place in places]
        if len({variant.soc for variant in rivals}) > 1 and (chip := chip_of(rivals[0].manifest.backend)):
            own = [variant for variant in rivals if (variant.soc or "").casefold() == chip.casefold()]
            for place, variant in zip(places, own + [variant for variant in rivals if variant not in own]):
                ordered[place] = variant
    return ordered
