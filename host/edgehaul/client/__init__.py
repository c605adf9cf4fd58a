"""Connecting to a device: a channel to its agent, and typed calls over that channel."""
