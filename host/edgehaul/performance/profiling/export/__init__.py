"""A session for others to read: as a page, as JSON, or as a trace."""
