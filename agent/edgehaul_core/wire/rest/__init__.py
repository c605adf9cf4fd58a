"""The Open Inference Protocol over HTTP. An agent serves it at `http_address`, and a host for `deploy forward`."""
