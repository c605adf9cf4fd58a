"""The stages of a compilation that is not cached. Each stage's result is compared with the reference."""
