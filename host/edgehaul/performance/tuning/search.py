"""Which variants to try, and in which order: the cheap and likely ones first."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from edgehaul.common.progress import Progress
from edgehaul.compiler.quantization.editor import QuantizableNode, QuantizationPlan
from edgehaul.compiler.quantization.mixed_precision import longest_passing_prefix
from edgehaul.performance.tuning.accuracy import budget_floor_db
from edgehaul.performance.tuning.backends import BackendOffer
from edgehaul.performance.tuning.scoreboard import CLEAR_GAIN, Scoreboard, SearchSpentError, Trial
from edgehaul.performance.tuning.variants import FP16, STATIC, TuningVariant, VariantBuilder, VariantRecipe
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.tensors import BFLOAT16

_VARIANTS_SHARE = 0.8
"""The share of the time limit that model variants get. The rest is for the run options."""
_EIGHT_BITS_DB = 65.0
"""int8 and bfloat16 have eight significant bits, which do not meet a budget above this."""
_BEST_PRECISION_GAIN = 4.0
"""A back end that is this many times slower in float does not catch up in a lower precision."""
_CONTENDING = 0.8
"""A candidate with this share of the best speed may still win once it is refined."""


@dataclass(frozen=True)
class _Method:
    """One way to lower the precision on the back end of `base`, and how it fared with every layer lowered."""

    base: TuningVariant
    recipe: VariantRecipe
    plan: QuantizationPlan
    trial: Trial


class VariantSearch:
    """Without a `builder`, the model is quantized already, and only back ends and run options are tried."""

    def __init__(self, board: Scoreboard, builder: VariantBuilder | None) -> None:
        self._board = board
        self._builder = builder
        self._allows_eight_bits = budget_floor_db(board.options.budget) <= _EIGHT_BITS_DB

    def run(self, offers: Sequence[BackendOffer]) -> Trial:
        """The winner. The first offer has the original; raises as `Scoreboard.start` does."""
        board, original = self._board, offers[0].plain()
        first_modes = offers[0].in_precision_modes(original)
        plain = [(offers[0], board.start(original, first_modes))]
        board.share = _VARIANTS_SHARE
        with suppress(SearchSpentError):
            for offer in offers[1:]:
                name = str(offer.target.backend)
                plain.append((offer, board.attempt(TuningVariant(name, (), backend=name), offer.plain)))
            for variant in (*first_modes, *_other_modes(plain)):
                board.attempt(variant)
            self._precisions(_in_the_running(plain))
        board.share = 1.0
        with suppress(SearchSpentError):
            self._run_options(_in_the_running(plain))
        return board.winner()

    def _precisions(self, plain: Sequence[tuple[BackendOffer, Trial]]) -> None:
        methods = [
            method
            for offer, trial in plain
            for recipe in (self._builder.recipes(offer.target) if self._builder else ())
            if self._allows_eight_bits or recipe.method == FP16
            if (method := self._whole(trial.variant, recipe))
        ]
        self._switches(plain)
        methods.sort(key=lambda method: method.trial.speed_up, reverse=True)
        fitted = [self._fit(method) for method in methods]
        best = max((method.trial.speed_up for method in methods if method.recipe.method == STATIC), default=0)
        for method, kept in fitted:
            assert self._builder
            for other in (
                self._builder.maybe_faster(method.recipe) if method.trial.speed_up >= _CONTENDING * best else ()
            ):
                if plan := self._plan(other):
                    self._try_nodes(method.base, plan, [node for node in plan.nodes if node.name not in kept])

    def _whole(self, base: TuningVariant, recipe: VariantRecipe) -> _Method | None:
        base, plan = replace(base, method=recipe.method), self._plan(recipe)
        trial = plan and self._try_nodes(base, plan, plan.nodes)
        return _Method(base, recipe, plan, trial) if plan and trial else None

    def _fit(self, first: _Method) -> tuple[_Method, Collection[str]]:
        """Bring a method within the budget, if it is fast enough to matter. Also returns the layers kept in float."""
        assert self._builder
        speed = first.trial.row.speed
        if first.trial.holds or (speed and speed.high < max(self._board.leader().speed_up, CLEAR_GAIN)):
            return first, ()
        attempts = [first]
        for recipe in self._builder.more_exact(first.recipe):
            if (method := self._whole(first.base, recipe)) and method.trial.holds:
                return method, ()
            attempts += [method] if method else []
        closest = max(attempts, key=lambda method: method.trial.exactness)
        return closest, self._keep_in_float(closest) if closest.trial.row.speed else ()

    def _keep_in_float(self, method: _Method) -> set[str]:
        """The names of the layers that must stay in float for the method to meet the budget on the device."""
        assert self._builder
        board = self._board
        board.require_time()
        board.on_progress(Progress("ranking the layers by what they lose"))
        ranking_ends_s = board.clock() + board.left_s() / 3
        order = self._builder.ranked(method.plan, lambda: board.clock() < ranking_ends_s)

        def holds(nodes: Sequence[QuantizableNode]) -> bool:
            trial = self._try_nodes(method.base, method.plan, nodes)
            return trial is not None and trial.holds

        good = longest_passing_prefix(order, holds, cut_near_end=True)
        return {node.name for node in order[good:]}

    def _switches(self, variants: Sequence[tuple[BackendOffer, Trial]]) -> None:
        for offer, trial in variants:
            for switch in offer.switches:
                is_coarse = switch == "fast_math" and BACKENDS[trial.variant.backend].fast_math_type == BFLOAT16
                if self._allows_eight_bits or not is_coarse:
                    self._board.attempt(replace(_with(trial.variant, {switch: True}), lossy=True))

    def _run_options(self, plain: Sequence[tuple[BackendOffer, Trial]]) -> None:
        board, offers = self._board, {offer.target.backend: offer for offer, _ in plain}
        self._switches(plain)
        if (leader := board.leader()).variant.method:  # A switch speeds up what it has left in float.
            self._switches([(offers[leader.variant.backend], leader)])
        # Runtimes differ in how well they use several threads, so the best of each may still overtake the leader.
        held = sorted(
            (trial for trial in board.tried if trial.holds and _is_kept(trial)), key=lambda trial: trial.merit
        )
        best = {trial.variant.backend: trial for trial in (*held, board.leader())}
        for trial in sorted(best.values(), key=lambda trial: trial.merit, reverse=True):
            if trial.merit >= _CONTENDING**2 * board.leader().merit and trial.variant.backend in offers:
                for options in offers[trial.variant.backend].threading:
                    board.attempt(_with(trial.variant, options))

    def _plan(self, recipe: VariantRecipe) -> QuantizationPlan | None:
        assert self._builder
        self._board.require_time()
        self._board.on_progress(Progress(f"building a variant: {recipe.method}"))
        try:
            return self._builder.plan(recipe)
        except UNSUITED as error:
            self._board.warn(f"no {recipe.method} variant could be built: {error.message}")
            return None

    def _try_nodes(self, base: TuningVariant, plan: QuantizationPlan, nodes: Sequence[QuantizableNode]) -> Trial | None:
        assert self._builder
        if not nodes:
            return None
        self._board.require_time()
        trial = self._board.attempt(variant := self._builder.build(plan, nodes, base))
        if not trial.holds or trial.merit < 1:
            for file in variant.files:
                file.unlink()
        return trial


def _in_the_running(plain: Sequence[tuple[BackendOffer, Trial]]) -> list[tuple[BackendOffer, Trial]]:
    """The back ends that ran the model, the fastest first."""
    held = sorted((pair for pair in plain if pair[1].holds), key=lambda pair: pair[1].speed_up, reverse=True)
    return [pair for pair in held if pair[1].speed_up * _BEST_PRECISION_GAIN >= held[0][1].speed_up]


def _other_modes(plain: Sequence[tuple[BackendOffer, Trial]]) -> Iterator[TuningVariant]:
    """For the back ends after the first. A mode may succeed where the default failed, but is not much faster."""
    running = _in_the_running(plain)
    for offer, trial in plain[1:]:
        if offer.precision_modes and (not trial.holds or (offer, trial) in running):
            yield from offer.in_precision_modes(offer.plain())


def _is_kept(trial: Trial) -> bool:
    return trial.variant.files[-1].exists()


def _with(variant: TuningVariant, options: dict[str, Any]) -> TuningVariant:
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}") for name, value in options.items()]
    return replace(variant, name=f"{variant.name}, {' '.join(flags)}", run=replace(variant.run, **options))
