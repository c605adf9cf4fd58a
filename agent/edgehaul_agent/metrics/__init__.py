"""Offering the device's series to Prometheus. An agent that is not told to imports none of this."""
