"""Generated samples for a model that someone has quantized for a range of inputs that Edgehaul does not know."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from edgehaul.check.interface import Run
from edgehaul.check.precision import Precision
from edgehaul.check.reference import Evidence
from edgehaul.check.reference_model import ReferenceModel
from edgehaul.check.sample_search import RANGES, GeneratedSample, SampleSearch
from edgehaul.check.traits import Traits
from edgehaul.samples.generate import Style
from edgehaul.samples.patterns import SCENE, TEXT
from edgehaul_core.comparison import MAX_BOUND_SHARE
from edgehaul_core.errors import EdgehaulError

GENERATED_SNR_DB = 10.0
"""The budget on generated samples. Sound int8 is noisier on them than on real data, and an unrelated model has 0 dB."""
_CLEARLY = 0.8
"""The share of its bounds that an agreeing sample uses here. The device rounds a little differently."""


def samples_for_quantized(
    search: SampleSearch, model: ReferenceModel, precision: Precision
) -> tuple[Precision, list[GeneratedSample]]:
    """Samples in the range in which `model` comes nearest to its source, and the precision to hold it to there.

    If it agrees on any of them, the others are taken to be unlike its calibration data, and are left out.
    """
    precision = precision if precision.budget_is_given else replace(precision, min_snr_db=GENERATED_SNR_DB)
    try:
        run = model.load()
    except EdgehaulError:
        return precision, search.choose(RANGES[0])
    if search.shapes is None:
        return precision, []
    shares_of = partial(_bound_shares, run, search.traits, precision)

    def distance(values: tuple[float, float]) -> float:
        assert search.shapes is not None
        attempts = (search.attempt(search.shapes, Style(pattern, values)) for pattern in (SCENE, TEXT))
        shares = shares_of([each for each in attempts if each and not each.is_idle])
        return sum(shares) / len(shares) if shares else MAX_BOUND_SHARE

    agreeing = candidates = search.choose(min(RANGES, key=distance))
    # Samples lend each other their scales, so the bounds change as some are left out.
    while max(shares := shares_of(agreeing), default=0.0) > _CLEARLY:
        agreeing = [each for each, share in zip(agreeing, shares, strict=True) if share <= _CLEARLY]
    return precision, agreeing or candidates


def _bound_shares(run: Run, traits: Traits, precision: Precision, candidates: list[GeneratedSample]) -> list[float]:
    samples, answers = [each.inputs for each in candidates], [each.outputs for each in candidates]
    reference = Evidence.without_noise(samples, answers, traits, generated=True).reference(precision)
    try:
        verdicts = [reference.only([index]).judge([run(sample)]) for index, sample in enumerate(samples)]
    except EdgehaulError:
        return [MAX_BOUND_SHARE] * len(samples)
    return [max(each.bound_share or 0.0 for each in verdict) for verdict in verdicts]
