"""The host's half of the check: the samples that a release must run, and the answers that it must give."""

from edgehaul.checking.host_runtime import load_on_host
from edgehaul.checking.making import make_reference
from edgehaul.checking.reference import Reference

__all__ = ["Reference", "load_on_host", "make_reference"]
