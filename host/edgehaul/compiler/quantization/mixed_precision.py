"""Choosing which nodes to quantize. The noise of different nodes roughly adds up, so nodes are measured in groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.check.bounds.quantized import with_scores_held
from edgehaul.check.host_runtime import repeatable_options
from edgehaul.compiler.quantization.editor import Place, QuantizableNode, QuantizationPlan
from edgehaul.compiler.quantization.report import LayerLoss
from edgehaul_core.comparison import MAX_BOUND_SHARE, MAX_SNR_DB, OutputComparison, describe_failures
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.errors import BackendError, InvalidInputError, UnsupportedModelError
from edgehaul_core.runtimes.ort_session import OrtSession

OnTrial = Callable[[int, int], None]

_MARGIN = 0.97
"""The share of the bounds that may be used. The device repeats the comparison, and rounds a little differently."""
_RUNS_TO_REPORT, _RUNS_TO_RANK, _RUNS_TO_REGAIN = 12, 64, 8
_PARTS = 4
_SCREENED_SAMPLES, _SCREENINGS = 3, 3
"""A choice is made on a few of the worst samples. Each time that it fails on all, as many more join them."""
_ADDS_UP = 0.8
"""Noise is taken to add up if the whole model has at least this share of the sum of its nodes' noise."""
_HOPELESS_NOISE = 1.25
_RUNTIME_ERRORS = (BackendError, InvalidInputError, UnsupportedModelError)
_REPORTED = 5


@dataclass(frozen=True)
class TrialResult:
    """The result of one trial model on the samples. `snr_db` is that of the worst output.

    `bound_share` is the largest share of any bound that the model uses, and `shares` has that of each sample.
    """

    failures: str
    bound_share: float
    snr_db: float
    shares: Mapping[int, float] = field(default_factory=dict)

    @property
    def worst_samples(self) -> list[int]:
        """The samples that were run, the worst first."""
        return sorted(self.shares, key=lambda sample: -self.shares[sample]) or [0]

    @property
    def has_margin(self) -> bool:
        return self.bound_share <= _MARGIN

    @property
    def noise(self) -> float:
        return self.bound_share**2


def places(nodes: Iterable[QuantizableNode]) -> frozenset[Place]:
    return frozenset(node.place for node in nodes)


def longest_passing_prefix(
    order: Sequence[QuantizableNode], passes: Callable[[Sequence[QuantizableNode]], bool], *, cut_near_end: bool = False
) -> int:
    """Bisect for how many of the first nodes can be quantized together, given that all of them cannot.

    `cut_near_end` starts near the end of `order`. That saves trials when a few nodes make most of the noise.
    """
    good, bad = 0, len(order)
    while bad - good > 1:
        middle = (good + bad) // 2
        if cut_near_end and bad == len(order):
            middle = max(middle, bad - max(2, bad // 8))
        good, bad = (middle, bad) if passes(order[:middle]) else (good, middle)
    return good


class MixedPrecisionSearch:
    """Tries subsets of a plan's nodes on the host, and remembers the results. `path` is for the models on trial.

    Before each trial, `on_trial` is told how many nodes it quantizes, and how many the plan has.
    """

    def __init__(
        self, plan: QuantizationPlan, reference: Reference, path: Path, on_trial: OnTrial = lambda *_: None
    ) -> None:
        self.plan, self._reference, self._path, self._on_trial = plan, reference, path, on_trial
        self._aim = reference.with_bounds(with_scores_held)
        self._aim_is_stricter = any(
            aim[name] is not own[name]
            for aim, own in zip(self._aim.bounds, reference.bounds, strict=True)
            for name in own
        )
        self._outcomes: dict[frozenset[Place], TrialResult] = {}
        self._estimates: dict[tuple[QuantizableNode, ...], TrialResult] = {}
        self._groups: dict[tuple[QuantizableNode, ...], TrialResult] = {}
        self._shares: dict[tuple[frozenset[Place], int], float] = {}

    def outcome(self, nodes: Sequence[QuantizableNode]) -> TrialResult:
        """The result of quantizing `nodes`, on all samples."""
        if (key := places(nodes)) not in self._outcomes:
            self._outcomes[key] = self._try(key)
            self._shares |= {(key, sample): share for sample, share in self._outcomes[key].shares.items()}
        return self._outcomes[key]

    def choose(self) -> list[QuantizableNode]:
        """The nodes that gain most within the budget; none if not even one meets it."""
        nodes = list(self.plan.nodes)
        holds = self.outcome(nodes).has_margin
        self._locate_noise(_RUNS_TO_REPORT if holds else _RUNS_TO_RANK)
        if holds:
            return nodes
        if chosen := self._confirmed_choice():
            return chosen
        last_resorts = (nodes, [min(nodes, key=self._noise().__getitem__)])
        return next((choice for choice in last_resorts if not self.outcome(choice).failures), [])

    def ranked(self, in_time: Callable[[], bool]) -> list[QuantizableNode]:
        """The nodes in order of rising noise per gain. The ranking stops being refined once `in_time` is false."""
        self._locate_noise(_RUNS_TO_RANK, in_time)
        return self._order()

    def best_failure(self) -> str:
        """Describe the failures of the model that came closest to passing on all samples."""
        whole = [outcome for outcome in self._outcomes.values() if outcome.failures]
        return min(whole, key=lambda outcome: outcome.bound_share).failures

    def worst_layers(self) -> tuple[LayerLoss, ...]:
        """The nodes that lose most accuracy, among those that were tried alone."""
        alone = sorted((outcome.snr_db, group[0].place, group[0]) for group, outcome in self._singles())
        return tuple(LayerLoss(node.name, node.op, round(snr_db, 2)) for snr_db, _, node in alone[:_REPORTED])

    def _confirmed_choice(self) -> list[QuantizableNode]:
        """Choose on the worst samples, since a model that passes on those nearly always passes on all."""
        outcome, screened = self.outcome(self.plan.nodes), list[int]()
        for _ in range(_SCREENINGS if len(self._reference.inputs) > _SCREENED_SAMPLES else 0):
            screened[:0] = [sample for sample in outcome.worst_samples if sample not in screened][:_SCREENED_SAMPLES]
            chosen = self._choice(lambda nodes: self._passes_on(nodes, screened))
            if not chosen or (outcome := self.outcome(chosen)).has_margin:
                return chosen
        return self._choice(lambda nodes: self._passes_on(nodes, screened) and self.outcome(nodes).has_margin)

    def _choice(self, passes: Callable[[Sequence[QuantizableNode]], bool]) -> list[QuantizableNode]:
        noise, order = self._noise(), self._order()
        good = longest_passing_prefix(order, passes)
        chosen = order[:good]
        # The order is an estimate, and one noisy node cuts off the quieter ones after it, so retry some of those.
        hopeful = [node for node in order[good:] if not (alone := self._groups.get((node,))) or not alone.failures]
        for node in sorted(hopeful, key=lambda node: (-node.gain, noise[node]))[:_RUNS_TO_REGAIN]:
            if not self._is_hopeless(chosen, noise[node]) and passes([*chosen, node]):
                chosen.append(node)
        return chosen

    def _is_hopeless(self, chosen: Sequence[QuantizableNode], more_noise: float) -> bool:
        """Whether `chosen` has clearly no room for more noise. Under a bound on the largest difference, it may have."""
        if self.outcome(self.plan.nodes).noise < _ADDS_UP * sum(self._noise().values()):
            return False
        key = places(chosen)
        share = max((share for (tried, _), share in self._shares.items() if tried == key), default=0.0)
        return share**2 + more_noise > _HOPELESS_NOISE

    def _noise(self) -> dict[QuantizableNode, float]:
        return {node: result.noise / len(group) for group, result in self._groups.items() for node in group}

    def _order(self) -> list[QuantizableNode]:
        noise = self._noise()
        return sorted(self.plan.nodes, key=lambda node: noise[node] / node.gain)

    def _singles(self) -> list[tuple[tuple[QuantizableNode, ...], TrialResult]]:
        return [(group, outcome) for group, outcome in self._groups.items() if len(group) == 1]

    def _locate_noise(self, runs: int, in_time: Callable[[], bool] | None = None) -> None:
        """Repeatedly split the noisiest group, on the worst sample. Exceed `runs` until one node was tried alone.

        If nothing can interrupt it and `runs` suffice to try each node alone, it tries no groups.
        """
        nodes = tuple(self.plan.nodes)
        whole = self.outcome(nodes)
        groups = self._groups = {nodes: whole}
        each_alone = in_time is None and len(nodes) <= runs
        while (in_time is None or in_time()) and (divisible := [group for group in groups if len(group) > 1]):
            loudest = max(divisible, key=lambda group: groups[group].noise)
            if runs <= 0:
                if self._singles():
                    return
                loudest = min(divisible, key=lambda group: (len(group), -groups[group].noise))
            del groups[loudest]
            step = 1 if each_alone or len(loudest) < 2 * _PARTS else math.ceil(len(loudest) / _PARTS)
            for start in range(0, len(loudest), step):
                part = loudest[start : start + step]
                if part not in self._estimates:
                    self._estimates[part] = self._try(places(part), whole.worst_samples[0])
                groups[part] = self._estimates[part]
                runs -= 1

    def _passes_on(self, nodes: Sequence[QuantizableNode], samples: Sequence[int]) -> bool:
        """Whether the model has a margin on each of `samples`. It is run only until it has none on one."""
        chosen = places(nodes)
        if any(self._shares.get((chosen, sample), 0.0) > _MARGIN for sample in samples):
            return False
        if not (unknown := [sample for sample in samples if (chosen, sample) not in self._shares]):
            return True
        try:
            with self._loaded(chosen) as session:
                for sample in unknown:
                    outputs, expected = session.run(self._aim.inputs[sample]), self._aim.expected[sample]
                    comparisons = Judge(self._aim.tolerance).add(outputs, expected, self._aim.bounds[sample])
                    self._shares[chosen, sample] = _bound_share(comparisons)
                    if self._shares[chosen, sample] > _MARGIN:
                        return False
        except _RUNTIME_ERRORS:
            return False
        return True

    def _try(self, chosen: frozenset[Place], sample: int | None = None) -> TrialResult:
        """With a `sample`, the result is an estimate for the ranking: its last bits may differ from the check's."""
        indices = range(len(self._reference.inputs)) if sample is None else [sample]
        aim, results = Judge(self._reference.tolerance), {}
        check = Judge(self._reference.tolerance) if self._aim_is_stricter else aim
        try:
            with self._loaded(chosen, for_estimate=sample is not None) as session:
                for index in indices:
                    outputs, expected = session.run(self._reference.inputs[index]), self._reference.expected[index]
                    results[index] = aim.add(outputs, expected, self._aim.bounds[index])
                    if check is not aim:
                        check.add(outputs, expected, self._reference.bounds[index])
        except _RUNTIME_ERRORS as error:
            # Treat a missing kernel like a large error, so that the search leaves that node in float.
            return TrialResult(error.message, MAX_BOUND_SHARE, -MAX_SNR_DB)
        snr_db = min((_snr_db(entry) for row in results.values() for entry in row), default=MAX_SNR_DB)
        shares = {index: _bound_share(row) for index, row in results.items()}
        # One sample says too little about top classes, and would only blur the ranking.
        share = _bound_share(aim.verdict()) if sample is None else shares[sample]
        return TrialResult(describe_failures(check.verdict()), share, snr_db, shares)

    @contextmanager
    def _loaded(self, chosen: frozenset[Place], *, for_estimate: bool = False) -> Iterator[OrtSession]:
        self._on_trial(len(chosen), len(self.plan.nodes))
        options = repeatable_options(optimize=True)
        # Packing copies every weight, which one run does not repay.
        options.add_session_config_entry("session.disable_prepacking", str(int(for_estimate)))
        files = self.plan.build(chosen).write_draft(self._path)
        try:
            yield OrtSession(self._path, options)
        finally:
            for file in files:
                file.unlink()


def _bound_share(comparisons: Iterable[OutputComparison]) -> float:
    return max((entry.bound_share or 0.0 for entry in comparisons), default=0.0)


def _snr_db(comparison: OutputComparison) -> float:
    """Return the output's SNR. One that has none counts as exact if it passed, and as pure noise otherwise."""
    if comparison.snr_db is not None:
        return comparison.snr_db
    return MAX_SNR_DB if comparison.passed else 0.0
