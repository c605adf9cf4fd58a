"""Measuring models beside those that serve: the lease, timing, accuracy and layers."""
