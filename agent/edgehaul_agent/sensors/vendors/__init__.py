"""Sensors that only one maker's hardware has."""
