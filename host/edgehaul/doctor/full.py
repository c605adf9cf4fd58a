"""`doctor --full`: the usual diagnosis, and then the back end's whole contract."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul.client.connection import Connector
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.doctor.checks import diagnose
from edgehaul.doctor.contract import Contract
from edgehaul.doctor.findings import CONTRACT_STEPS, Diagnosis, Finding, Verdict
from edgehaul.doctor.report import support_row
from edgehaul.doctor.subject import subject_for
from edgehaul.release.vendors import compiler_for_suffix
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.telemetry import Hardware


def diagnose_fully(connector: Connector, backend: str, model: Path | None, on_progress: OnProgress) -> Diagnosis:
    """A device whose usual diagnosis is broken gets no push and no report. Raises if the connection is lost later."""
    if model is not None and not model.exists():
        raise NotFoundError(f"{model} does not exist", hint="Check --model.")
    if model is not None and connector.config.require_check and compiler_for_suffix(model.suffix):
        message = f"the device's file requires a check, and {model.name} has no reference"
        raise UsageError(message, hint="Leave out --model, or set `require_check = false` for this test.")
    with scratch_folder() as folder:
        if (subject := subject_for(BACKENDS[backend], model, folder)) is None:
            raise UsageError(f"there is no built-in test model for the {backend} back end", hint="Give --model FILE.")
        on_progress(Progress("testing the way to the back end"))
        diagnosis = diagnose(connector, backend)
        if broken := diagnosis.first_broken:
            return replace(diagnosis, steps=(*diagnosis.steps, *_completed([], broken)))
        client = connector.link().client
        capabilities, hardware = client.probe(backend, connector.config.settings), client.health().hardware
        found = list(Contract(connector, capabilities, subject).findings(on_progress))
    steps = _completed(found, found[-2])  # Only the removal follows a step that ends the contract early.
    report = support_row(steps, capabilities, client.greeting, hardware or Hardware(), own_model=model is not None)
    return replace(diagnosis, steps=(*diagnosis.steps, *steps), report=report)


def _completed(found: list[Finding], obstacle: Finding) -> list[Finding]:
    by_step, untried = {each.step: each for each in found}, f"not known until the step `{obstacle.step}` passes"
    return [by_step.get(step, Finding(step, Verdict.SKIPPED, untried)) for step in CONTRACT_STEPS]
