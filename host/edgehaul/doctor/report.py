"""A full diagnosis as a row of the support table. It says what kind of device was tested, never which one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from edgehaul.doctor.findings import Finding, Verdict
from edgehaul_core.backend_specs import BACKENDS, BUILT_IN
from edgehaul_core.messages import AgentInfo, Capabilities
from edgehaul_core.telemetry import Hardware
from edgehaul_core.text import printable

_HEADING = "| Part | How it was tested | Not tested |\n|---|---|---|\n"


def support_row(
    findings: Sequence[Finding], capabilities: Capabilities, agent: AgentInfo, hardware: Hardware, *, own_model: bool
) -> str:
    """A Markdown table. It leaves out the details of the contract's `findings`, which may hold paths and addresses."""

    def steps(verdict: Verdict) -> str:
        return ", ".join(each.step for each in findings if each.verdict is verdict)

    processors = [group.name for group in hardware.cores]
    device = (capabilities.accelerator, capabilities.soc, hardware.board, hardware.soc, *processors, agent.machine)
    runtimes = {name for spec in BUILT_IN.values() for name in spec.reported_versions}
    runtimes |= {library.distribution for spec in BUILT_IN.values() for library in spec.libraries}
    runtimes -= set(BACKENDS[capabilities.backend].reported_versions)
    drivers = [
        f"{name} {version}"
        for name, version in sorted(hardware.versions.items())
        if name not in runtimes and version not in capabilities.runtime
    ]
    system = (hardware.os, hardware.kernel and f"Linux {hardware.kernel}", f"Python {agent.python}")
    # It does not say "on hardware", because an agent cannot tell whether its whole machine is emulated.
    how = "simulated, " if capabilities.simulated else "on an emulated accelerator, " if capabilities.emulated else ""
    model = "the owner's model, whose answers were compared with each other" if own_model else "the built-in model"
    tested = [
        f"{how}by `deploy doctor --full` with {model}, Edgehaul {_text(agent.version)}, {datetime.now(UTC):%Y-%m-%d}",
        _listed((capabilities.runtime, *drivers, *system)),
        f"Passed: {steps(Verdict.OK) or 'nothing'}",
    ]
    if broken := steps(Verdict.BROKEN):
        tested.append(f"**Failed: {broken}**")
    cells = (f"`{capabilities.backend}` on {_listed(device)}", ". ".join(tested), steps(Verdict.SKIPPED))
    return f"{_HEADING}| {' | '.join(cells)} |\n"


def _listed(facts: Sequence[str | None]) -> str:
    return ", ".join(map(_text, dict.fromkeys(filter(None, facts))))


def _text(words: str) -> str:
    """A device's words, on one line and with no effect as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&~]|\b_|_\b)", r"\\\1", printable(" ".join(words.split())))
