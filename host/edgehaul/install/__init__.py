"""From a bare device to a running agent, and back."""
