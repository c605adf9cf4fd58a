"""What survives a restart: files by digest, the catalog of releases, and the log."""
