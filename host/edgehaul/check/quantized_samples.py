"""Generates samples for an already quantized model, whose calibrated input range is unknown."""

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
"""The budget on generated samples. Correct int8 is noisier on them than on real data; an unrelated model has 0 dB."""
_CLEARLY = 0.8
"""A sample agrees if it uses at most this share of its bounds. The rest is a margin for the device's rounding."""


def samples_for_quantized(
    search: SampleSearch, model: ReferenceModel, precision: Precision
) -> tuple[Precision, list[GeneratedSample]]:
    """Return the precision to require, and samples in the input range where `model` is closest to its source.

    If the models agree on any sample, the other samples are assumed to be unlike the calibration data, and dropped.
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
    # Bounds are pooled over the samples, so they change when samples are dropped.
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
