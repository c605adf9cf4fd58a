"""The gRPC services. Each handler decodes the request, calls one method, and encodes the response."""
