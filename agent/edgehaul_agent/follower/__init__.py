"""Tracking a registry's tags. An agent that follows nothing imports only `on_demand`."""
