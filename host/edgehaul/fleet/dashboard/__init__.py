"""The fleet in a browser. It only reads."""
