"""ONNX Runtime and LiteRT in Edgehaul's terms, for workers and for the host's reference runs."""
