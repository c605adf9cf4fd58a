"""Rollouts: a push to many devices in waves, which stops and undoes itself when a gate fails."""
