"""The body of a registry's refusal."""

import io

import requests

from edgehaul_core.errors import UsageError
from edgehaul_core.registry.reasons import codes_of, reason_of


def explain(content, folder):
    response = requests.Response()
    response.raw, response.request = io.BytesIO(content), requests.Request("GET", "http://localhost/").prepare()
    response.headers["Content-Type"] = "text/plain"
    assert reason_of(response).isprintable()
    if not codes_of(response):
        raise UsageError("it names no error")


def seeds(folder):
    return [b'{"errors": [{"code": "DENIED", "message": "no\\u001b", "detail": {"a": [1]}}]}', b'{"details": "no"}']
