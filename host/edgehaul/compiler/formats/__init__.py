"""The formats beside ONNX: Paddle on the way in, and `.ort` on the way out."""
