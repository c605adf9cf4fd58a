"""The flat names in which users give a push's options: Python's keywords, and the flags that fleet files share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypedDict

from edgehaul.common.paths import StrPath
from edgehaul.compiler import CompileOptions
from edgehaul.release.options import PushOptions, RegistryAccess
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import ImageOptions, Samples
from edgehaul_core.manifest import RunOptions
from edgehaul_core.suggestions import suggest


class ReleaseKeywords(TypedDict, total=False):
    """What shapes a release. Each is optional, and has the meaning of `deploy push`'s flag; defaults are in brackets.

    The model serves under `name` (its file's stem). The device runs `inputs` (generated samples), and its outputs must
    match `expected` (those of `source`, or of the model itself, on this host) within the relative `tolerance` (that of
    the model's precision). `check=False` skips that, and may replace a release that was checked. `require_check`
    refuses a release whose check would be skipped. With `compile=False` the file travels as it is.

    The run options, from `threads` on, are stored in the release; a back end refuses those it cannot honour. A tuned
    file brings its own run options, samples and tolerance, which those given here override.
    """

    name: str | None
    backend: str | None
    params: StrPath | None
    inputs: Samples | None
    expected: Samples | None
    source: StrPath | None
    tolerance: float | None
    images: ImageOptions
    compile: bool | CompileOptions
    check: bool
    require_check: bool
    threads: int | None
    fp16: bool | None
    fast_math: bool | None
    tuner: str | None
    tuner_file: StrPath | None
    run_timeout_s: float | None
    load_timeout_s: float | None


class PushKeywords(ReleaseKeywords, total=False):
    """With `tune`, what serves is the variant that `Device.tune` finds. The limit is no part of the release.

    The last three go with an `oci://` address as the model. That is the tag's latest release, which one of the public
    `keys` (this host's) must have signed. `registry_ca` is a PEM file that vouches for the registry. Keywords that
    would change such a release are refused.
    """

    tune: bool | TuneOptions
    bwlimit_bytes_per_s: float | None
    keys: Sequence[StrPath]
    plain_http: bool
    registry_ca: StrPath | None


def from_keywords(given: Mapping[str, Any], kind: type = PushKeywords) -> PushOptions:
    """Raises TypeError for a keyword that `kind` lacks, as a function would."""
    known = list(kind.__annotations__)
    for keyword in given:
        if keyword not in known:
            raise TypeError(f"unexpected keyword argument {keyword!r}. {suggest(keyword, known)}")
    compiling, tuning = given.get("compile", True), given.get("tune")
    return _assembled(
        given,
        CompileOptions() if isinstance(compiling, bool) else compiling,
        as_is=compiling is False,
        tune=TuneOptions() if tuning is True else tuning or None,
    )


def from_flags(given: Mapping[str, Any]) -> PushOptions:
    """From the fields of all the option classes, side by side. With `tune`, the tuner gets what it shares with the
    compiler: `calibration` and `min_snr_db`.
    """
    tuning = _fields_of(TuneOptions, given) if given.get("tune") else {}
    compiling = {name: value for name, value in _fields_of(CompileOptions, given).items() if name not in tuning}
    return _assembled(
        given,
        CompileOptions(**compiling),
        images=ImageOptions(**_fields_of(ImageOptions, given)),
        tune=TuneOptions(**tuning) if given.get("tune") else None,
    )


def _assembled(given: Mapping[str, Any], compiling: CompileOptions, **parts: Any) -> PushOptions:
    parts["compile"] = compiling.validated()
    # The given tuner file is on the host, while that of RunOptions is in a release.
    parts["run"] = RunOptions(**_fields_of(RunOptions, given) | {"tuner_file": None})
    parts["registry"] = RegistryAccess(**_fields_of(RegistryAccess, given))
    return PushOptions(**_fields_of(PushOptions, given) | parts)


def _fields_of(options: type, given: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(options) if field.name in given}
