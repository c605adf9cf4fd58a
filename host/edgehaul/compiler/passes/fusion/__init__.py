"""Passes that make one node of several, or change weights. `--train-model` turns them all off."""
