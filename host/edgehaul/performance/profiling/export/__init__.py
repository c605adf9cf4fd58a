"""Exports a session as an HTML page, as JSON, or as a trace."""
