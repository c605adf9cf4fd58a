"""Checks each step from this host to a device's accelerator, and reports what is broken."""

from typing import TYPE_CHECKING

from edgehaul.common.lazy import exports
from edgehaul.doctor.findings import Diagnosis, Finding, Verdict

if TYPE_CHECKING:
    from edgehaul.doctor.checks import diagnose
else:
    __getattr__, __dir__ = exports(__name__, {"edgehaul.doctor.checks": ["diagnose"]})

__all__ = ["Diagnosis", "Finding", "Verdict", "diagnose"]
