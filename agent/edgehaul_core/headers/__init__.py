"""Model headers."""
