"""Passes that fuse nodes or change weights. `--train-model` turns them all off."""
