"""Follows tags in a registry. An agent that follows nothing imports only `lazy`."""
