"""Deciding how files travel to a device, and encoding them."""
