"""Installs, upgrades and removes the agent on a device."""
