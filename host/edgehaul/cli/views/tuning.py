"""What tuning tried, and what it kept."""

from __future__ import annotations

from edgehaul.cli import terminal
from edgehaul.cli.views.compilation import listed
from edgehaul.cli.views.predictions import show_recipe
from edgehaul.cli.views.tables import named_table
from edgehaul.performance.tuning.report import FAILED, ORIGINAL, OVER_BUDGET, Accuracy, Candidate, Tuning
from edgehaul.release.tune_options import THROUGHPUT
from edgehaul_core.comparison import MAX_SNR_DB
from edgehaul_core.files import format_size

_HEADINGS = ("CANDIDATE", "TIME", "SPEED-UP", "SNR", "COSINE", "TOP-1", "SIZE")


def show_tuning(device: str, tuning: Tuning) -> None:
    terminal.say(f"{device}: tuned in {tuning.elapsed_s:.0f} s", "bold")
    terminal.say(f"  hardware: {tuning.hardware}")
    default = " (the default; see --min-snr-db, --min-cosine and --min-top1)" if tuning.default_budget else ""
    terminal.say(f"  budget: {tuning.budget}{default}")
    terminal.say(f"  samples: {tuning.judged_samples} measured accuracy, and {tuning.calibration_samples} calibrated")
    if tuning.objective == THROUGHPUT:
        terminal.say("  objective: throughput, so TIME is that between two responses of a device that is kept busy")
    show_recipe(tuning.recipe)
    if judged := tuning.chosen.task_accuracy:
        terminal.say(
            f"  ACCURACY is {judged.metric} on {judged.samples} labelled pictures; TOP-1 is agreement with the source"
        )
    headings = (*_HEADINGS, *["ACCURACY"] * bool(judged), "VERDICT")
    named_table(headings, (_row(each, bool(judged)) for each in tuning.candidates), names=(0, len(headings) - 1))
    for candidate in tuning.candidates:
        if candidate.verdict == FAILED:
            terminal.say(f"  {candidate.name} failed: {candidate.detail}", "yellow")
    show_choice(tuning)
    if tuning.output:
        terminal.say(f"  wrote {tuning.output}")
        terminal.say(f"  wrote {tuning.check_file}: some of your samples, by which a push checks it")


def show_choice(tuning: Tuning) -> None:
    chosen = tuning.chosen
    if len(tuning.candidates) == 1:
        terminal.say("  kept the original: no other candidate was tried", "yellow")
        return
    baseline = next(each for each in tuning.candidates if each.verdict not in (FAILED, OVER_BUDGET))
    if baseline.name != ORIGINAL:
        fault = "failed" if tuning.candidates[0].verdict == FAILED else "misses the budget"
        terminal.say(f"  the original {fault}, so speed-ups are over {baseline.name}", "yellow")
        if chosen.name == baseline.name:
            terminal.say(f"  chose {chosen.name}: nothing else within the budget was clearly faster", "green")
            return
    if chosen.name == ORIGINAL or chosen.speed is None:
        terminal.say("  kept the original: nothing within the budget was clearly faster", "green")
        return
    terminal.say(f"  chose {chosen.name}: {chosen.speed.speed_up:.2f} times as fast on {tuning.tuned_on}", "green")
    if chosen.task_accuracy:
        terminal.say(f"    {chosen.task_accuracy}")
    if chosen.kept_in_float:
        terminal.say(f"  kept in float: {listed(chosen.kept_in_float)}")


def _row(candidate: Candidate, labelled: bool) -> tuple[object, ...]:
    from edgehaul.performance.profiling.summary import number

    speed, accuracy = candidate.speed, candidate.accuracy or Accuracy()
    interval = f" ({speed.low:.2f}-{speed.high:.2f})" if speed and speed.low != speed.high else ""
    return (
        candidate.name,
        speed and f"{number(speed.p50_ms)} ms",
        speed and f"{speed.speed_up:.2f}{interval}",
        "exact" if accuracy.snr_db == MAX_SNR_DB else _figure("{:.1f} dB", accuracy.snr_db),
        _figure("{:.5f}", accuracy.cosine),
        _figure("{:.3f}", accuracy.top1),
        format_size(candidate.size_bytes),
        *[candidate.task_accuracy and f"{candidate.task_accuracy.value:.3f}"] * labelled,
        f"{candidate.verdict}: {candidate.detail}"
        if candidate.detail and candidate.verdict != FAILED
        else candidate.verdict,
    )


def _figure(form: str, value: float | None) -> str | None:
    return None if value is None else form.format(value)
