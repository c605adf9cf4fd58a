"""Exports the device's metrics to Prometheus. The agent imports this package only if metrics are configured."""
