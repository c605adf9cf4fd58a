"""Runs live requests again on a release that does not serve, and counts how it fares."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import Optional

from edgehaul_agent.live.agreement import agree, with_new_nan
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker.tap_messages import ANSWERED, LiveRequest
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, CheckFailedError, EdgehaulError, OutOfMemoryError
from edgehaul_core.live import TrafficComparison
from edgehaul_core.vision.recipe import CLASSIFY

_MAX_TIMED = 10_000


def answer_of(instance: Instance, request: LiveRequest, keep_going: KeepGoing) -> LiveRequest:
    """The request as `instance` answers it. Raises what the model raises."""
    outputs, compute_ns = instance.run(request.inputs or {}, keep_going, first=True)
    return replace(request, kind=ANSWERED, outputs=outputs, error="", nan_outputs=(), compute_ns=compute_ns)


class Replay:
    """Compares a new release with the one that answered the requests. A crash ends it, and `is_over` then says so.

    Running out of memory is raised, since the release may fit once it is alone. With `allow_breaking`, it is a failure.
    """

    def __init__(self, instance: Instance, *, allow_breaking: bool) -> None:
        self._instance = instance
        self._raised = (CancelledError,) if allow_breaking else (CancelledError, OutOfMemoryError)
        recipe = instance.manifest.recipe
        self._classifies = bool(recipe and recipe.predictions and recipe.predictions.task == CLASSIFY)
        self._requests = self._failures = self._agreeing = 0
        self._failure = ""
        self._times_ns: list[tuple[int, int]] = []

    @property
    def is_over(self) -> bool:
        return self._instance.process.failure is not None

    def run(self, request: LiveRequest, keep_going: KeepGoing) -> Optional[LiveRequest]:
        """The request with the new release's answer, or None if that failed."""
        self._requests += 1
        try:
            answer = answer_of(self._instance, request, keep_going)
        except self._raised:
            raise
        except EdgehaulError as error:
            self._fail(error.message)
            return None
        if lost := [name for name in request.outputs if name not in answer.outputs]:
            self._fail(f"it has no output {lost[0]!r}, only {', '.join(map(repr, answer.outputs))}")
        elif names := with_new_nan(request.inputs or {}, request.outputs, answer.outputs):
            self._fail(f"its output {names[0]!r} holds NaN")
        else:
            self._agreeing += agree(request.inputs or {}, request.outputs, answer.outputs, classifies=self._classifies)
            self._times_ns += [(answer.compute_ns, request.compute_ns)] * (len(self._times_ns) < _MAX_TIMED)
            return answer
        return None

    def comparison(self, *, timed: bool) -> TrafficComparison:
        """A failed request counts as one on which the two disagree.

        A model that keeps state has no agreement, because its answers depend on requests that it did not get.
        """
        agreement = self._agreeing / self._requests if self._requests and not self._instance.keeps_state else None
        medians_ms = [median(side) / 1e6 for side in zip(*self._times_ns)] if timed else []
        return TrafficComparison(self._requests, self._failures, self._failure, agreement, *medians_ms)

    def _fail(self, failure: str) -> None:
        self._failures += 1
        self._failure = failure if self.is_over else self._failure or failure


def breakage(comparison: TrafficComparison, *, allowed: bool) -> tuple[str, ...]:
    """A warning if the new release failed any request. Raises CheckFailedError instead, unless that is `allowed`."""
    if not comparison.failures:
        return ()
    text = (
        f"the new release fails {comparison.failures} of {comparison.requests} live requests that the serving one "
        f"answered: {comparison.failure}"
    )
    if not allowed:
        hint = "`deploy capture` saves such requests. If the applications change too, pass --allow-breaking."
        raise CheckFailedError(text, hint=hint)
    return (text,)
