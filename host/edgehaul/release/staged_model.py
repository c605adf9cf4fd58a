"""A model that is on a device to be measured: one of its releases, or a file that is there only meanwhile."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.client.transfer.stream import UploadStream
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.converters import converted
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.manifest import File, Manifest, require_model_name
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.messages import Description
from edgehaul_core.preflight import require_runnable
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors, TensorSpec

_INPUTS = "measure/inputs.npz"


@dataclass(frozen=True)
class StagedModel:
    """`version` is set for a release. `source` is set for a file: the user's model, as Edgehaul reads it."""

    context: DeviceContext
    subject: MeasuredModel
    inputs: tuple[TensorSpec, ...]
    version: int | None
    source: Path | None
    _on_host: Mapping[File, Path]
    _scratch: Path

    @contextmanager
    def fed(self, inputs: Tensors) -> Iterator[MeasuredModel]:
        """The subject, with other inputs than its check's."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            write_npz(path := Path(folder, "inputs.npz"), inputs)
            file, manifest = File.of(path, _INPUTS), self.subject.manifest
            with self.context.client.staged(UploadStream({file: path})):
                yield replace(self.subject, manifest=replace(manifest, files=(*manifest.files, file)), inputs=_INPUTS)

    def copy_of(self, path: str) -> Path | None:
        """A file of the manifest, on the host, under its name; None if there is none. It may have to be fetched."""
        for file in self.subject.manifest.files:
            if file.path == path:
                copy = self._on_host.get(file) or self._scratch / "fetched" / path
                if not copy.exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    self.context.client.measurement.fetch(file, copy)
                return copy
        return None


def inspect_on(context: DeviceContext, path: Path, chosen: str | None) -> Description:
    """The file as the runtime of the `chosen` back end reports it. It is not compiled, but may be converted."""
    model = ModelFiles.gather(path, "model")
    backend = context.backend_for(model.header, chosen)
    capabilities = context.client.probe(backend, context.settings)
    with scratch_folder() as scratch:
        model = converted(model, backend, scratch, context.home)
        require_runnable(model.header, capabilities)
        manifest = Manifest("(inspect)", model.main.digest, model.main, backend, model.main.path, tuple(model.files))
        with context.client.staged(UploadStream(model.files)):
            return context.client.inspect(manifest, context.settings)


def is_file(model: StrPath) -> bool:
    """Whether the user means a file rather than a deployed model's name."""
    try:
        require_model_name(str(model))
    except UsageError:
        return True
    return not isinstance(model, str) or Path(model).is_file()


@contextmanager
def stage_model(
    context: DeviceContext, model: StrPath, options: PushOptions, on_progress: OnProgress
) -> Iterator[StagedModel]:
    """A file is compiled and sent as a push with `options` would; for a name, `options` do not count."""
    with scratch_folder() as scratch:
        if not is_file(model):
            try:
                release = context.client.history(str(model)).active
            except NotFoundError as error:
                raise NotFoundError(f"{error.message}, and there is no such file", hint=error.hint) from error
            subject = MeasuredModel(release.manifest, release.settings)
            yield StagedModel(context, subject, release.description.inputs, release.version, None, {}, scratch)
            return
        with ReleaseBuilder(model, options, context.home) as builder:
            resolved = builder.first_target(context)
            bundle = builder.build_for(resolved, on_progress)
            require_runnable(bundle.model.header, resolved.capabilities)
            with context.client.staged(
                builder.uploads.stream(bundle.files), lambda *counts: on_progress(Progress("sending", *counts))
            ):
                subject, specs = MeasuredModel(bundle.manifest, context.settings), bundle.model.header.inputs
                yield StagedModel(context, subject, specs, None, builder.source.onnx_path, bundle.files, scratch)
