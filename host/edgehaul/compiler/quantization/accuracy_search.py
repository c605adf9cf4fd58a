"""Quantizing within a budget of accuracy on labelled data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.quantization.editor import Place, QuantizableNode
from edgehaul.compiler.quantization.mixed_precision import MixedPrecisionSearch, longest_passing_prefix, places
from edgehaul.samples.labelled.budget import AccuracyJudge, TaskAccuracy
from edgehaul_core.comparison import DEFAULT_MIN_SNR_DB
from edgehaul_core.errors import CompileError

_FLOORS_DB = (10.0, 15.0, 20.0)


def loosened(reference: Reference) -> Reference:
    """Labels judge the model's quality, so the check gets the lowest floor at which it still tells a broken model.

    A floor that the user gave stays. Top classes may change in any case.
    """
    precision = replace(reference.precision, budgeted=True, keeps_decisions=False)
    if precision.budget_is_given:
        return reference.at(precision)
    candidates = (reference.at(replace(precision, min_snr_db=floor_db)) for floor_db in _FLOORS_DB)
    telling = next((each for each in candidates if not each.skip_reason), None)
    return telling or reference.at(replace(precision, min_snr_db=DEFAULT_MIN_SNR_DB))


class AccuracySearch:
    """Measures subsets of a plan's nodes, each at most once. `path` is for the models on trial.

    Raises CompileError if the float model, `original`, misses the budget itself.
    """

    def __init__(self, original: OnnxModel, judge: AccuracyJudge[Path], path: Path) -> None:
        self._judge, self._path = judge, path
        first = self._measure(original)
        if first.miss:
            hint = "Make sure that the recipe and the data's classes are the model's, or change the budget."
            raise CompileError(
                f"the float model itself misses the budget on {first.measured_on}: {first.miss}", hint=hint
            )
        self._measured: dict[frozenset[Place], TaskAccuracy] = {frozenset(): first}

    def choose(
        self, search: MixedPrecisionSearch, nodes: Sequence[QuantizableNode]
    ) -> tuple[list[QuantizableNode], TaskAccuracy]:
        """Those of `nodes` that can be quantized within the budget. Raises CompileError if not even one can."""

        def measured(chosen: Sequence[QuantizableNode]) -> TaskAccuracy:
            if (key := places(chosen)) not in self._measured:
                self._measured[key] = self._measure(search.plan.build(key))
            return self._measured[key]

        def holds(chosen: Sequence[QuantizableNode]) -> bool:
            return not (search.outcome(chosen).failures or measured(chosen).miss)

        if not (whole := measured(nodes)).miss:
            return list(nodes), whole
        order = [node for node in search.ranked(lambda: True) if node in nodes]
        good = longest_passing_prefix(order, holds, cut_near_end=True)
        # The order is by noise, and a quiet node that costs accuracy cuts off all that follow it.
        others = [*order[:good], *order[good + 1 :]]
        chosen = others if others and holds(others) else order[:good]
        if not chosen:
            raise CompileError(
                f"quantization costs too much accuracy on {whole.measured_on}: {whole.miss}",
                hint="Allow a larger loss, or try another --quantize method.",
            )
        return chosen, measured(chosen)

    def _measure(self, onnx_model: OnnxModel) -> TaskAccuracy:
        files = onnx_model.copy().write(self._path)
        try:
            return self._judge(self._path)
        finally:
            for file in files:
                file.unlink()
