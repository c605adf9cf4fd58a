"""The host's side of the check: the samples that a release must run, and its expected outputs."""

from edgehaul.check.host_runtime import load_on_host
from edgehaul.check.make_reference import make_reference
from edgehaul.check.reference import Reference

__all__ = ["Reference", "load_on_host", "make_reference"]
