"""The gRPC edge. Each handler decodes, calls one method, and encodes."""
