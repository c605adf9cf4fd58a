"""What the passes share: an indexed graph to rewrite, and the types of its values."""
