"""The commands. Each parses, calls one API function, and renders its result."""
