"""Converters that pin libraries of their own, each in an environment that uv makes under `EDGEHAUL_HOME`."""
