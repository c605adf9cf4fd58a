"""Making a float model smaller or faster within an accuracy budget. `quantizer.quantize` is the way in."""
