"""The host's half of the check: the samples that a release must run, and the answers that it must give."""

from edgehaul.checking.host_runtime import load_on_host
from edgehaul.checking.reference import Reference, make_reference

__all__ = ["Reference", "load_on_host", "make_reference"]
