"""The agent's persistent state: files stored by digest, the catalog of releases, and the log."""
