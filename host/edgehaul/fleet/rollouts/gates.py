"""The gates beside the output check: latency before the switch, and the soak after it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.deploy.attempt import find_history
from edgehaul.fleet.rollouts.records import LatencyComparison, Soak
from edgehaul.performance.profiling.statistics import paired_ratio
from edgehaul.release.device_context import DeviceContext
from edgehaul_core.errors import GateFailedError, InvalidInputError
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.manifest import Manifest
from edgehaul_core.measurement import MAX_SAMPLES, Batch, MeasuredModel, TimingPlan
from edgehaul_core.messages import FAILED, Health, ModelStatus, Traffic

FIRST_LOOK_ROUNDS = 20
LIMIT_S = 30.0
"""For one pair of workers, once each has had a turn."""
_PLAN = TimingPlan(runs=MAX_SAMPLES, limit_s=LIMIT_S, warm_up_runs=3)
_INPUTS = "measure/inputs.npz"
_POLL_S = 1.0
_JUDGING_S = 120.0
"""How long a soak waits at its end for the device to try failed requests on the earlier release."""


@dataclass(frozen=True)
class LatencyVerdict:
    """`notes` say what the gate could not judge. With a `refusal`, the release must not serve."""

    latency: LatencyComparison | None = None
    notes: tuple[str, ...] = ()
    refusal: GateFailedError | None = None


def judge_latency(
    context: DeviceContext, manifest: Manifest, percent: float, on_progress: OnProgress
) -> LatencyVerdict:
    """Refuses the staged `manifest` if it is over `percent` slower than the release that serves."""
    history = find_history(context.client, manifest.name)
    if history and history.active.rollout == context.rollout:
        return LatencyVerdict()  # The switch happened, and only its answer was lost.
    if history is None or any(m.name == manifest.name and m.state == FAILED for m in context.client.models()):
        return LatencyVerdict(notes=("latency was not judged, as there is no earlier release that loads",))
    earlier = history.active
    latency = measure(
        context,
        MeasuredModel(earlier.manifest, earlier.settings),
        MeasuredModel(manifest, context.settings),
        percent,
        on_progress,
    )
    bound = 1 + percent / 100
    remarks = (
        (not latency.same_inputs, "the releases take different inputs, so each was timed on its own sample"),
        (latency.low <= bound < latency.high, "the latency's interval still spans the limit, so its median decided"),
        (earlier.description.simulated, "the latencies are a simulator's"),
    )
    refusal = GateFailedError(
        f"the new release is slower than version {earlier.version} by more than {percent:g}%: {latency}",
        hint="`deploy profile FILE` shows where the time goes. To accept it, raise --max-slowdown.",
    )
    notes = tuple(remark for applies, remark in remarks if applies)
    return LatencyVerdict(latency, notes, refusal if latency.ratio > bound else None)


def measure(
    context: DeviceContext, earlier: MeasuredModel, new: MeasuredModel, percent: float, on_progress: OnProgress
) -> LatencyComparison:
    """Time both in turns, on the first sample that both accept; failing that, each on its own."""
    pairs = [((_fed(earlier, donor), _fed(new, donor)), True) for donor in (new, earlier) if _has_sample(donor)]
    if _has_sample(earlier) and _has_sample(new):
        pairs.append(((earlier, new), False))
    reason = "neither release has a sample"
    with context.lease("timing a rollout's release", on_progress) as lease:
        on_progress(Progress("timing it against the release that serves"))
        for subjects, same_inputs in pairs:
            try:
                with closing(lease.time(subjects, _PLAN)) as events:
                    batches = (event for event in events if isinstance(event, Batch))
                    return until_clear(batches, 1 + percent / 100, same_inputs)
            except InvalidInputError as error:
                reason = error.message
            except UNSUITED as error:  # Left as it is, this would make the push fall back to another target.
                raise GateFailedError(f"latency cannot be compared: {error.message}", hint=error.hint) from error
    raise GateFailedError(f"latency cannot be compared: {reason}", hint="Pass --inputs, or leave --max-slowdown out.")


def until_clear(batches: Iterable[Batch], bound: float, same_inputs: bool) -> LatencyComparison:
    """Take batches until the interval lies on one side of `bound`, or there are no more."""
    for taken in _looks(batches):
        ratio = paired_ratio(taken)
        if not ratio.low <= bound < ratio.high:
            break
    previous_ms, new_ms = (median(median(b.latency_ns) for b in taken if b.subject == one) / 1e6 for one in (0, 1))
    return LatencyComparison(previous_ms, new_ms, ratio.value, ratio.low, ratio.high, len(taken) // 2, same_inputs)


def soak(
    health: Callable[[], Health],
    models: Collection[str],
    seconds: float,
    previous_faults: Sequence[str],
    on_progress: OnProgress,
) -> Soak:
    """Watch the releases that serve `models` for `seconds`, or until something is wrong.

    The device's probation says which failures count against a release. Without an earlier release, all but the
    rejections do.
    """
    began, known = time.monotonic(), set(map(_kind_of, previous_faults))
    seen = Soak(0.0, 0, 0, 0, 0, ())
    while True:
        now, elapsed_s = health(), time.monotonic() - began
        statuses = [status for status in now.models if status.name in models]
        if rollbacks := tuple(
            f"{each.name}: {each.automatic_rollback}" for each in statuses if each.automatic_rollback
        ):
            return replace(seen, duration_s=elapsed_s, faults=rollbacks)
        traffic = [status.traffic or Traffic() for status in statuses]
        counted = list(map(_own_faults, statuses))
        seen = Soak(
            elapsed_s,
            requests=sum(each.requests for each in traffic),
            failures=sum(failures for failures, _ in counted),
            rejections=sum(each.rejections for each in traffic),
            restarts=sum(restarts for _, restarts in counted),
            faults=tuple(
                each for each in now.reasons if _kind_of(each) not in known and each not in now.excused_reasons
            ),
        )
        excused = sum(each.failures for each in traffic) - seen.rejections - seen.failures - seen.restarts
        seen = replace(seen, excused=excused if excused > 0 else None)
        undecided = any(status.probation and status.probation.unjudged for status in statuses)
        if seen.failures or seen.restarts or seen.faults or elapsed_s >= seconds + undecided * _JUDGING_S:
            latest = [each.errors[0].text for each in statuses if each.errors and seen.failures]
            if undecided and not (seen.failures or seen.restarts or seen.faults):
                latest = ["requests failed, and the device could not try them on the earlier release in time"]
            return replace(seen, faults=seen.faults + tuple(latest))
        on_progress(Progress("soaking", detail=str(seen)))
        time.sleep(_POLL_S if elapsed_s >= seconds else min(_POLL_S, seconds - elapsed_s))


def _own_faults(status: ModelStatus) -> tuple[int, int]:
    """The failed requests and the lost workers that count against a release. A probation gives only their sum."""
    if status.probation is None:
        traffic = status.traffic or Traffic()
        return traffic.failures - traffic.rejections, status.restarts
    restarts = min(status.restarts, status.probation.failures)
    return status.probation.failures - restarts, restarts


def _looks(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Each look is a chance to stop on a fluke, so there is one only when the rounds have doubled."""
    taken: list[Batch] = []
    due = 2 * FIRST_LOOK_ROUNDS
    for batch in batches:
        taken.append(batch)
        if len(taken) == due:
            due *= 2
            yield taken
    yield taken


def _has_sample(subject: MeasuredModel) -> bool:
    return bool(subject.manifest.check.samples)


def _fed(subject: MeasuredModel, donor: MeasuredModel) -> MeasuredModel:
    """The device keeps files by their content, so one release can name another's sample."""
    path = donor.manifest.check.samples[0].inputs
    sample = next(replace(file, path=_INPUTS) for file in donor.manifest.files if file.path == path)
    return replace(subject, manifest=replace(subject.manifest, files=(*subject.manifest.files, sample)), inputs=_INPUTS)


def _kind_of(fault: str) -> str:
    """A fault whose figures have moved is no new one."""
    return re.sub(r"\b\d[\d.]*( [kMG]?B)?", "", fault)
