"""Formats other than ONNX: Paddle as an input, and `.ort` as an output."""
