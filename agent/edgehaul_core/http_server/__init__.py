"""A small HTTP/1.1 server, for inference and for metrics.

It does not use `http.server`, which parses headers with the `email` package. That takes as long as the rest of a small
inference request, and it has no deadlines and no chunked bodies.
"""
