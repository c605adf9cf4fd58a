"""Releases in an OCI registry, as docs/registry.md describes. `address` can be imported without extra libraries."""
