"""Watching a fleet over time: polling, history, events and metrics."""
