"""Edgehaul measured beside the tools that its users would otherwise use. `make bench` runs it."""
