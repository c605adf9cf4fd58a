"""The wire: generated messages, and their conversion to and from the domain."""
