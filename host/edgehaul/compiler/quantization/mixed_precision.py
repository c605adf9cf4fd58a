"""Choosing which nodes to quantize. The noise of different nodes roughly adds up, so nodes are measured in groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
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

_MARGIN = 0.97
"""The share of the bounds that may be used. The device repeats the comparison, and rounds a little differently."""
_RUNS_TO_REPORT, _RUNS_TO_RANK, _RUNS_TO_REGAIN = 12, 64, 8
_PARTS = 4
_REPORTED = 5


@dataclass(frozen=True)
class TrialResult:
    """The result of one trial model on the samples. `snr_db` is that of the worst output.

    `bound_share` is the largest share of any bound that the model uses, and `sample` is the sample on which it does.
    """

    failures: str
    bound_share: float
    snr_db: float
    sample: int = 0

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
    """Tries subsets of a plan's nodes on the host, each at most once. `path` is for the models on trial."""

    def __init__(self, plan: QuantizationPlan, reference: Reference, path: Path) -> None:
        self.plan, self._reference, self._path = plan, reference, path
        self._aim = reference.with_bounds(with_scores_held)
        self._outcomes: dict[tuple[frozenset[Place], int | None], TrialResult] = {}
        self._groups: dict[tuple[QuantizableNode, ...], TrialResult] = {}

    def outcome(self, nodes: Sequence[QuantizableNode], sample: int | None = None) -> TrialResult:
        """The result of quantizing `nodes`, on one sample or on all."""
        key = (places(nodes), sample if len(self._reference.inputs) > 1 else None)
        if key not in self._outcomes:
            self._outcomes[key] = self._try(*key)
        return self._outcomes[key]

    def choose(self) -> list[QuantizableNode]:
        """The nodes that gain most within the budget; none if not even one meets it."""
        nodes = list(self.plan.nodes)
        holds = self.outcome(nodes).has_margin
        self._locate_noise(_RUNS_TO_REPORT if holds else _RUNS_TO_RANK)
        if holds:
            return nodes
        noise, order = self._noise(), self._order()
        good = longest_passing_prefix(order, lambda prefix: self.outcome(prefix).has_margin)
        chosen = order[:good]
        # The order is an estimate, and one noisy node cuts off the quieter ones after it, so retry some of those.
        hopeful = [node for node in order[good:] if not (alone := self._groups.get((node,))) or not alone.failures]
        for node in sorted(hopeful, key=lambda node: (-node.gain, noise[node]))[:_RUNS_TO_REGAIN]:
            if self.outcome([*chosen, node]).has_margin:
                chosen.append(node)
        if chosen:
            return chosen
        last_resorts = (nodes, [min(nodes, key=noise.__getitem__)])
        return next((choice for choice in last_resorts if not self.outcome(choice).failures), [])

    def ranked(self, in_time: Callable[[], bool]) -> list[QuantizableNode]:
        """The nodes in order of rising noise per gain. The ranking stops being refined once `in_time` is false."""
        self._locate_noise(_RUNS_TO_RANK, in_time)
        return self._order()

    def best_failure(self) -> str:
        """Describe the failures of the model that came closest to passing on all samples."""
        whole = [outcome for (_, sample), outcome in self._outcomes.items() if sample is None and outcome.failures]
        return min(whole, key=lambda outcome: outcome.bound_share).failures

    def worst_layers(self) -> tuple[LayerLoss, ...]:
        """The nodes that lose most accuracy, among those that were tried alone."""
        alone = sorted((outcome.snr_db, group[0].place, group[0]) for group, outcome in self._singles())
        return tuple(LayerLoss(node.name, node.op, round(snr_db, 2)) for snr_db, _, node in alone[:_REPORTED])

    def _noise(self) -> dict[QuantizableNode, float]:
        return {node: result.noise / len(group) for group, result in self._groups.items() for node in group}

    def _order(self) -> list[QuantizableNode]:
        noise = self._noise()
        return sorted(self.plan.nodes, key=lambda node: noise[node] / node.gain)

    def _singles(self) -> list[tuple[tuple[QuantizableNode, ...], TrialResult]]:
        return [(group, outcome) for group, outcome in self._groups.items() if len(group) == 1]

    def _locate_noise(self, runs: int, in_time: Callable[[], bool] = lambda: True) -> None:
        """Repeatedly split the noisiest group, on the worst sample. Exceed `runs` until one node was tried alone."""
        nodes = tuple(self.plan.nodes)
        whole = self.outcome(nodes)
        groups = self._groups = {nodes: whole}
        while in_time() and (divisible := [group for group in groups if len(group) > 1]):
            loudest = max(divisible, key=lambda group: groups[group].noise)
            if runs <= 0:
                if self._singles():
                    return
                loudest = min(divisible, key=lambda group: (len(group), -groups[group].noise))
            del groups[loudest]
            step = 1 if len(loudest) < 2 * _PARTS else math.ceil(len(loudest) / _PARTS)
            for start in range(0, len(loudest), step):
                part = loudest[start : start + step]
                groups[part] = self.outcome(part, whole.sample)
                runs -= 1

    def _try(self, chosen: frozenset[Place], sample: int | None) -> TrialResult:
        indices = range(len(self._reference.inputs)) if sample is None else [sample]
        check, aim = Judge(self._reference.tolerance), Judge(self._reference.tolerance)
        files, results = self.plan.build(chosen).write(self._path), {}
        try:
            session = OrtSession(self._path, repeatable_options(optimize=True))
            for index in indices:
                outputs, expected = session.run(self._reference.inputs[index]), self._reference.expected[index]
                check.add(outputs, expected, self._reference.bounds[index])
                results[index] = aim.add(outputs, expected, self._aim.bounds[index])
        except (BackendError, InvalidInputError, UnsupportedModelError) as error:
            # Treat a missing kernel like a large error, so that the search leaves that node in float.
            return TrialResult(error.message, MAX_BOUND_SHARE, -MAX_SNR_DB)
        finally:
            for file in files:
                file.unlink()
        snr_db = min((_snr_db(entry) for row in results.values() for entry in row), default=MAX_SNR_DB)
        worst = max(results, key=lambda index: _bound_share(results[index]))
        # One sample says too little about top classes, and would only blur the ranking.
        share = _bound_share(aim.verdict() if sample is None else results[sample])
        return TrialResult(describe_failures(check.verdict()), share, snr_db, worst)


def _bound_share(comparisons: Iterable[OutputComparison]) -> float:
    return max((entry.bound_share or 0.0 for entry in comparisons), default=0.0)


def _snr_db(comparison: OutputComparison) -> float:
    """Return the output's SNR. One that has none counts as exact if it passed, and as pure noise otherwise."""
    if comparison.snr_db is not None:
        return comparison.snr_db
    return MAX_SNR_DB if comparison.passed else 0.0
