"""A device as Prometheus series: one definition for the agent, for the host's /metrics, and for reading them back."""
