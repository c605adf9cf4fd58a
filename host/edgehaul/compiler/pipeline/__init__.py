"""One compilation that the cache does not have: its stages in order, each compared with the reference."""
