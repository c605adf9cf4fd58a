"""Walking the way from this host to a device's accelerator, and naming what is broken."""

from typing import TYPE_CHECKING

from edgehaul.doctor.findings import Diagnosis, Finding, Verdict
from edgehaul.lazy import exports

if TYPE_CHECKING:
    from edgehaul.doctor.walk import diagnose
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.doctor.walk": ["diagnose"],
        },
    )

__all__ = ["Diagnosis", "Finding", "Verdict", "diagnose"]
