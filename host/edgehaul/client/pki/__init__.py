"""Who may manage devices directly: a small certificate authority, and the credentials that it grants."""
