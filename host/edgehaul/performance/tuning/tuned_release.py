"""The releases of `push --tune`: tuned once for each kind of hardware, and checked on every device."""

from __future__ import annotations

from dataclasses import replace

from edgehaul.common.progress import OnProgress, Progress, silent
from edgehaul.compiler.targets import Target
from edgehaul.performance.tuning.backends import names_a_backend, usable_backends
from edgehaul.performance.tuning.tuner import require_tunable, tune_for
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.preflight import CheckPolicy
from edgehaul_core.serialization import to_data


class TunedRelease(ReleaseProvider):
    """A release keeps the identity of the user's model and options, so a repeated push does not tune again."""

    def __init__(self, builder: ReleaseBuilder) -> None:
        self.name, self.options, self.uploads = builder.name, builder.options, builder.uploads
        self._builder = builder

    def source_file(self) -> File:
        return self._builder.source_file()

    def identity(self) -> str:
        return self._builder.identity()

    def targets_for(self, context: DeviceContext) -> list[str]:
        return self._builder.targets_for(context)

    def matches(self, context: DeviceContext, manifest: Manifest) -> bool:
        """What was tuned for one back end is not the result of a search across them."""
        narrowed = (manifest.compiled or {}).get("tuning", {}).get("only_backend")
        return (names_a_backend(self.options) or not narrowed) and self._builder.matches(context, manifest)

    def may_use(self, target: Target, backend: str) -> bool:
        return backend == target.backend or (backend in BACKENDS and not names_a_backend(self.options))

    def preflight(
        self, context: DeviceContext, target: Target, policy: CheckPolicy, on_progress: OnProgress
    ) -> ResolvedTarget:
        require_tunable(self._builder.source, target)
        return self._builder.preflight(context, target, policy, on_progress)

    def prepare(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        """The untuned release, which tuning needs as its baseline."""
        return self._builder.prepare(context, resolved, on_progress)

    def build(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        """The first device of its kind tunes, while the others of that kind wait. If it fails, the next one tries."""
        on_progress(Progress("tuning, or waiting for a device of its kind that is"))
        backends = usable_backends(context, self._builder, resolved, silent)
        key = ("tuned", resolved.target.name, *(context.hardware_kind(each.capabilities) for each in backends))
        return self._builder.cache.once(key, lambda: self._tune(context, backends, on_progress), retry=True)

    def _tune(self, context: DeviceContext, backends: list[ResolvedTarget], on_progress: OnProgress) -> ReleaseBundle:
        builder, cache = self._builder, self._builder.cache
        output = cache.new_folder() / "tuned.onnx"
        tuning = replace(
            tune_for(context, backends, builder, output, on_progress), output=None, check_file=None, recipe=None
        )
        resolved = next(each for each in backends if each.target.backend == tuning.chosen.backend)
        tuned = cache.resources.enter_context(builder.of_tuned(output)).contents(resolved, on_progress)
        report = {"tuning": to_data(tuning), "warnings": list(tuning.warnings)}
        return builder.bundle(resolved, replace(tuned, report=report))
