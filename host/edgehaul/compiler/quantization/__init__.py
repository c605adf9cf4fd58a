"""Quantizes a float model within an accuracy budget. The entry point is `quantizer.quantize`."""
