"""Converts ONNX to the `.ncnn` format with pnnx, and proves the result in ncnn itself."""
