"""A fleet as Prometheus holds it. Nothing here contacts a device."""
