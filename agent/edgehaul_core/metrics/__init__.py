"""A device's Prometheus series, defined once for the agent, the host's /metrics, and the code that queries them."""
