"""A diagnosis."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from edgehaul.cli import terminal
from edgehaul.doctor import Diagnosis, Verdict


def show_diagnosis(device: str, diagnosis: Diagnosis) -> None:
    terminal.say(f"{device}: the way to the {diagnosis.backend} back end", "bold")
    terminal.table((), [(f"  {finding.step}", finding.verdict, finding.detail) for finding in diagnosis.steps])
    for finding in diagnosis.steps:
        if finding.verdict is Verdict.WARNING and finding.cure:
            terminal.say(f"{finding.step}: {finding.cure}", "yellow")
    if diagnosis.report:
        terminal.say("for the support table:", "bold")
        for line in diagnosis.report.splitlines():
            terminal.say(line)
    if broken := diagnosis.first_broken:
        terminal.say(f"cure for {broken.step}: {broken.cure}", "bold red")
    else:
        terminal.say("nothing is broken", "green")


def diagnosis_to_json(diagnosis: Diagnosis) -> dict[str, Any]:
    broken = diagnosis.first_broken
    return {**asdict(diagnosis), "broken": broken and broken.step, "cure": broken and broken.cure}
