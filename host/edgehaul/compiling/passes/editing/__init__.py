"""What the passes share: an indexed graph to rewrite."""
