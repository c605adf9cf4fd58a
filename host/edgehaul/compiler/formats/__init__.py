"""Formats other than ONNX: PyTorch and Paddle as inputs, and `.ort` as an output."""
