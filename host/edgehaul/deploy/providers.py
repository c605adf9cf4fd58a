"""Chooses what provides a push's releases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from edgehaul.common.paths import StrPath
from edgehaul.compiler.formats.onnx_folder import default_name, model_file
from edgehaul.compiler.formats.source import opened
from edgehaul.release.build_cache import BuildCache
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.options import PushOptions, RegistryAccess
from edgehaul.release.provider import ReleaseProvider
from edgehaul.samples import Samples
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.formats import read_header
from edgehaul_core.messages import MAX_MODELS_TOGETHER
from edgehaul_core.options import options_of
from edgehaul_core.registry.address import is_address

Shapes = Mapping[str, Sequence[int]]
_OF_ONE_MODEL = ("name", "source", "params", "tuner_file")


@contextmanager
def open_releases(
    models: Sequence[StrPath], options: PushOptions, home: Home, *, for_many: bool = False
) -> Iterator[list[ReleaseProvider]]:
    """The providers of models that switch together."""
    if not 0 < len(models) <= MAX_MODELS_TOGETHER:
        raise UsageError(f"a push takes 1 to {MAX_MODELS_TOGETHER} models, not {len(models)}")
    with ExitStack() as held:
        providers = [
            held.enter_context(open_release(model, own, home, for_many=for_many))
            for model, own in zip(models, _options_for(models, options) if models[1:] else [options], strict=True)
        ]
        for name, count in Counter(provider.name for provider in providers).items():
            if count > 1:
                hint = "Rename a file, or give each a `name` in a fleet file."
                raise UsageError(f"{count} of these models are named {name!r}", hint=hint)
        yield providers


@contextmanager
def open_release(
    model: StrPath, options: PushOptions, home: Home, *, for_many: bool = False
) -> Iterator[ReleaseProvider]:
    """`model` is a file or an `oci://` address. The registry client and the tuner are imported only when needed."""
    if is_address(model):
        from edgehaul.registry.registry_release import RegistryRelease

        with closing(BuildCache()) as cache:
            yield RegistryRelease(str(model), options, home, cache, for_many=for_many)
        return
    if options.registry.keys or options.registry.plain_http or options.registry.registry_ca:
        raise UsageError("--key, --plain-http and --registry-ca are for an oci:// address", hint="Leave them out.")
    with ReleaseBuilder(model, options, home, for_many=for_many) as builder:
        if options.tune:
            from edgehaul.performance.tuning.tuned_release import TunedRelease

            yield TunedRelease(builder)
        else:
            yield builder


def _options_for(models: Sequence[StrPath], options: PushOptions) -> list[PushOptions]:
    for each in options_of(PushOptions):
        if each.name in _OF_ONE_MODEL and each.is_set(options):
            raise UsageError(f"{each.flag} is for one model", hint="A fleet file gives each model its own options.")
    names = [default_name(Path(model)) for model in models]

    shapes, has_address = _shapes_for(models, options.compile.input_shapes), any(map(is_address, models))

    def own(model: StrPath, name: str, input_shapes: Shapes) -> PushOptions:
        inputs, expected = (_samples_of(name, names, given) for given in (options.inputs, options.expected))
        calibration = _samples_of(name, names, options.compile.calibration)
        compiling = replace(options.compile, calibration=calibration, input_shapes=input_shapes).validated()
        tune = options.tune and replace(options.tune, calibration=_samples_of(name, names, options.tune.calibration))
        registry = RegistryAccess() if has_address and not is_address(model) else options.registry
        return replace(options, inputs=inputs, expected=expected, compile=compiling, tune=tune, registry=registry)

    return list(map(own, models, names, shapes))


def _shapes_for(models: Sequence[StrPath], shapes: Shapes) -> list[Shapes]:
    """Each model gets the shapes of its own inputs. A name that none has goes to all, and is refused there."""
    inputs = [_input_names(model) if shapes and not is_address(model) else set() for model in models]
    known = set[str]().union(*inputs)
    return [{name: shape for name, shape in shapes.items() if name in own or name not in known} for own in inputs]


def _input_names(model: StrPath) -> set[str]:
    with opened(model_file(Path(model)), None) as source:
        return {spec.name for spec in read_header(source.path).inputs}


def _samples_of(name: str, names: Sequence[str], samples: Samples | None) -> Samples | None:
    """A folder may hold a subfolder of samples for each model, under its name. Otherwise all get the same."""
    if not isinstance(samples, str | os.PathLike) or not any(Path(samples, each).is_dir() for each in names):
        return samples
    return Path(samples, name) if Path(samples, name).is_dir() else None
