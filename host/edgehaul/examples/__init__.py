"""Example networks, built from weights rather than shipped."""

from edgehaul.examples.vdsr import VdsrOptions, VdsrReport, build_vdsr

__all__ = ["VdsrOptions", "VdsrReport", "build_vdsr"]
