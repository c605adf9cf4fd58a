"""Deploying: a release goes to one device, is checked there, and serves."""
