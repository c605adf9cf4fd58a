"""Walking the way from this host to a device's accelerator, and naming what is broken."""

from edgehaul.doctor.findings import Diagnosis, Finding, Verdict
from edgehaul.doctor.walk import diagnose

__all__ = ["Diagnosis", "Finding", "Verdict", "diagnose"]
