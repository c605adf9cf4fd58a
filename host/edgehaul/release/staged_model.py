"""A model that is on a device to be measured: one of its releases, or a file that is there only meanwhile."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.client.transfer.stream import Cargo
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.builder import Shipment
from edgehaul.release.device_context import Site
from edgehaul.release.fallback import first_that_works
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.manifest import File, Manifest, require_model_name
from edgehaul_core.measurement import Subject
from edgehaul_core.messages import Description
from edgehaul_core.preflight import require_runnable
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors, TensorSpec

_INPUTS = "measure/inputs.npz"


@dataclass(frozen=True)
class Specimen:
    """`version` is set for a release. `source` is set for a file: the user's model, as Edgehaul reads it."""

    site: Site
    subject: Subject
    inputs: tuple[TensorSpec, ...]
    version: int | None
    source: Path | None
    _on_host: Mapping[File, Path]
    _scratch: Path

    @contextmanager
    def fed(self, inputs: Tensors) -> Iterator[Subject]:
        """The subject, with other inputs than its check's."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            write_npz(path := Path(folder, "inputs.npz"), inputs)
            file, manifest = File.of(path, _INPUTS), self.subject.manifest
            with self.site.client.staged(Cargo({file: path})):
                yield replace(self.subject, manifest=replace(manifest, files=(*manifest.files, file)), inputs=_INPUTS)

    def copy_of(self, path: str) -> Path | None:
        """A file of the manifest, on the host, under its name; None if there is none. It may have to be fetched."""
        for file in self.subject.manifest.files:
            if file.path == path:
                copy = self._on_host.get(file) or self._scratch / "fetched" / path
                if not copy.exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    self.site.client.lab.fetch(file, copy)
                return copy
        return None


def inspect_on(site: Site, path: Path, chosen: str | None) -> Description:
    """The file as it is, as the runtime of the `chosen` back end reports it."""
    model = ModelFiles.gather(path, "model")
    backend = site.backend_for(model.header, chosen)
    require_runnable(model.header, site.client.probe(backend, site.settings))
    manifest = Manifest("(inspect)", model.main.digest, model.main, backend, model.main.path, tuple(model.files))
    with site.client.staged(Cargo(model.files)):
        return site.client.inspect(manifest, site.settings)


def is_file(model: StrPath) -> bool:
    """Whether the user means a file rather than a deployed model's name."""
    try:
        require_model_name(str(model))
    except UsageError:
        return True
    return not isinstance(model, str) or Path(model).is_file()


@contextmanager
def specimen_of(site: Site, model: StrPath, options: PushOptions, on_progress: OnProgress) -> Iterator[Specimen]:
    """A file is compiled and sent as a push with `options` would; for a name, `options` do not count."""
    with scratch_folder() as scratch:
        if not is_file(model):
            try:
                release = site.client.history(str(model)).active
            except NotFoundError as error:
                raise NotFoundError(f"{error.message}, and there is no such file", hint=error.hint) from error
            subject = Subject(release.manifest, release.settings)
            yield Specimen(site, subject, release.description.inputs, release.version, None, {}, scratch)
            return
        with Shipment(model, options, site.home) as shipment:
            offer, _ = first_that_works(site.targets_for(shipment), lambda target: site.preflight(shipment, target))
            simulated, offered = offer.capabilities.simulated, offer.capabilities.run_options
            parcel = shipment.parcel(offer.target, simulated, on_progress, chip=offer.chip, offered=offered)
            require_runnable(parcel.model.header, offer.capabilities)
            with site.client.staged(
                shipment.cargo(parcel.files), lambda *counts: on_progress(Progress("sending", *counts))
            ):
                subject, specs = Subject(parcel.manifest, site.settings), parcel.model.header.inputs
                yield Specimen(site, subject, specs, None, shipment.readable, parcel.files, scratch)
