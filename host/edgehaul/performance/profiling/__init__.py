"""Profiles a model on a device: where its time goes, and where its outputs diverge from the source model's."""
