"""The host's side of a registry: publishing, promoting, and fetching a release to push it by hand."""
