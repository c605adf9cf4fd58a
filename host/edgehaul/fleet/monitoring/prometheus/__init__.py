"""Reads a fleet's state from Prometheus. Nothing here contacts a device."""
