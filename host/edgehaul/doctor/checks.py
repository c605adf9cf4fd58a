"""Runs all of the doctor's steps, and implements those that use the agent's own reports."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from edgehaul.client.connection import DIRECT, AgentConnection, Connector
from edgehaul.client.status import time_faults
from edgehaul.doctor.accelerator import examine
from edgehaul.doctor.access import DoctorAccess
from edgehaul.doctor.findings import STEPS, Diagnosis, Finding, Verdict
from edgehaul_core import __version__
from edgehaul_core.errors import EdgehaulError, UnreachableError
from edgehaul_core.files import format_size
from edgehaul_core.messages import Health
from edgehaul_core.metrics.reasons import CERTIFICATE_ENDING, CLOCK_WRONG, DISK_LOW

_FREE_SPACE = "Free some space on the device; `deploy remove NAME` deletes a model's releases."


def diagnose(connector: Connector, backend: str) -> Diagnosis:
    """Return a finding for every step. A step that an earlier fault prevents is marked as skipped."""
    with ExitStack() as resources:
        access = DoctorAccess(connector, resources)
        found, unreachable = {finding.step: finding for finding in access.findings()}, access.unreachable
        if link := access.link:
            try:
                steps = chain(_time(link), _state(link), examine(link.client, backend, connector.config.settings))
                for finding in steps:
                    found[finding.step] = finding
            except EdgehaulError as error:
                unreachable = isinstance(error, UnreachableError) and not _broken(found)
                found["agent"] = Finding.of("agent", error)
    untried = f"not known until the step `{next(iter(_broken(found)), 'agent')}` is fixed"
    findings = tuple(found.get(step, Finding(step, Verdict.SKIPPED, untried)) for step in STEPS)
    return Diagnosis(connector.config.name, backend, findings, unreachable)


def _broken(found: dict[str, Finding]) -> list[str]:
    return [step for step in STEPS if step in found and found[step].verdict is Verdict.BROKEN]


def _time(link: AgentConnection) -> Iterator[Finding]:
    """A wrong clock is only a warning here. If it breaks the direct port, the certificate step has reported that."""
    info = link.client.hello()
    faults = time_faults(info)
    if fault := faults.get(CLOCK_WRONG):
        hint = "On the device: `sudo timedatectl set-ntp true`, or with no network, `sudo date -s`."
        yield Finding("clock", Verdict.WARNING, fault, hint)
    else:
        yield Finding("clock", Verdict.OK, f"it is {abs(info.clock_unix_s - time.time()):.0f} s from this host's")
    if link.transport == DIRECT and (fault := faults.get(CERTIFICATE_ENDING)):
        yield Finding("certificate", Verdict.WARNING, fault)


def _state(link: AgentConnection) -> Iterator[Finding]:
    info = link.client.greeting
    versions = f"agent {info.version} on Python {info.python}, host {__version__}"
    if info.version == __version__:
        yield Finding("versions", Verdict.OK, versions)
    else:
        yield Finding("versions", Verdict.WARNING, versions, "`deploy agent install` installs this host's version.")
    yield from _health(link.client.health())


def _health(health: Health) -> Iterator[Finding]:
    """The agent, not the host, decides whether disk space is low."""
    if health.disk_free_bytes is None:
        yield Finding("disk", Verdict.SKIPPED, "the agent cannot read the free disk space")
    elif DISK_LOW in health.reason_codes:
        yield Finding("disk", Verdict.BROKEN, f"only {format_size(health.disk_free_bytes)} is free", _FREE_SPACE)
    else:
        yield Finding("disk", Verdict.OK, f"{format_size(health.disk_free_bytes)} free")
    if set(health.reason_codes) - {DISK_LOW}:
        reasons = "; ".join(health.reasons)
        yield Finding("health", Verdict.WARNING, reasons, "`deploy status` and `deploy logs` say more.")
    else:
        yield Finding("health", Verdict.OK, "the agent reports no other fault")
