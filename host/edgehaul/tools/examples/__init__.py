"""Example networks, built from weights rather than shipped."""

from edgehaul.tools.examples.vdsr import VdsrOptions, VdsrReport, build_vdsr

__all__ = ["VdsrOptions", "VdsrReport", "build_vdsr"]
