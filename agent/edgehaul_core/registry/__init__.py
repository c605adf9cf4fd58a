"""Releases in an OCI registry. docs/registry.md describes the artifact. Only `address` needs no further library."""
