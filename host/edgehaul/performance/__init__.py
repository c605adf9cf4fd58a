"""Measuring a model on a device, and searching for its fastest variant."""
