"""Installing the agent for one user, on the device. Needs only the standard library."""
