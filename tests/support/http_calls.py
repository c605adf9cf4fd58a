"""Callers of the HTTP port that share no code with it."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

import numpy as np

from support.models import X

JSON_LENGTH = "Inference-Header-Content-Length"
INFER = "/v2/models/net/infer"


def request_for(x=X, **changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist(), **changes}]}


def binary_request(x):
    """The body, and its headers."""
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return text + x.tobytes(), {JSON_LENGTH: len(text)}


def call(address, path=INFER, body=None, headers=(), method=None):
    """The status and the JSON of the response."""
    with closing(HTTPConnection(address, timeout=60)) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def infer(connection, x):
    """The status, the JSON, and the output if there is one."""
    connection.request("POST", INFER, *binary_request(x))
    response = connection.getresponse()
    content = response.read()
    length = int(response.headers.get(JSON_LENGTH, len(content)))
    document = json.loads(content[:length])
    y = (
        np.frombuffer(content[length:], np.float32).reshape(document["outputs"][0]["shape"])
        if response.status == 200
        else None
    )
    return response.status, document, y


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def response_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def send(address, data):
    with connect(address) as connection:
        connection.sendall(data)
        return response_on(connection)
