"""Access control for the direct port: a small certificate authority, and the credentials that it grants."""
