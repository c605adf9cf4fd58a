"""The order of the doctor's steps."""

from __future__ import annotations

from edgehaul.doctor.findings import Diagnosis, Finding, Verdict
from edgehaul.fleet.status import read_status
from edgehaul.reaching.link import Reach


def diagnose(reach: Reach, backend: str) -> Diagnosis:
    status = read_status(reach)
    verdict = Verdict.OK if status.state == "healthy" else Verdict.BROKEN
    return Diagnosis(reach.config.name, backend, (Finding("agent", verdict, status.state),))
