"""Pushing with `--tune`, once for each kind of hardware, and pushing a file that was tuned before."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.builder import Shipment
from edgehaul.release.bundle import Parcel
from edgehaul.release.device_context import Offer, Site
from edgehaul.release.options import PushOptions
from edgehaul_core.serialization import to_data


def tuned_parcel(site: Site, offer: Offer, shipment: Shipment, on_progress: OnProgress) -> Parcel:
    """The first device of its kind tunes, while the others of that kind wait. Each checks the result itself."""
    on_progress(Progress("tuning, or waiting for a device of its kind that is"))
    kind = site.hardware_kind(offer.capabilities)
    return shipment.work.shared((kind, offer.target.name), partial(_tune, site, offer, shipment, on_progress))


def tuning_mismatch(site: Site, shipment: Shipment, backend: str) -> str:
    """A warning for a tuned file that meets other hardware than it was tuned for; else empty."""
    if not (stamp := shipment.stamp()):
        return ""
    capabilities = site.capabilities(backend)
    return stamp.mismatch(site.hardware_kind(capabilities), capabilities.run_options)


def _tune(site: Site, offer: Offer, shipment: Shipment, on_progress: OnProgress, folder: Path) -> Parcel:
    from edgehaul.performance.tuning.tuner import tune_for

    given, output = shipment.options, folder / "tuned.onnx"
    tuning = replace(tune_for(site, offer, shipment, output, on_progress), output=None, check_file=None)
    options = PushOptions(name=shipment.name, tolerance=given.tolerance, run=given.run)
    capabilities = offer.capabilities
    parcel = shipment.derived(output, options).parcel(
        offer.target, capabilities.simulated, on_progress, offered=capabilities.run_options
    )
    source = shipment.parcel(offer.target, capabilities.simulated, on_progress)
    lineage = shipment.lineage(parcel.model)
    manifest = replace(
        source.manifest,
        files=(*parcel.manifest.files, *lineage),
        options=parcel.manifest.options,
        check=parcel.manifest.check,
        assumed_range=parcel.manifest.assumed_range,
        compiled={"tuning": to_data(tuning), "warnings": list(tuning.warnings)},
    )
    return replace(parcel, manifest=manifest, files={**parcel.files, **lineage}, warnings=source.warnings)
