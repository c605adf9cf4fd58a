"""Bounded readers of the encodings in which model files are written."""
