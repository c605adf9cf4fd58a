"""The ways in which applications call the model meanwhile. Each gives the version and the output."""

from http.client import HTTPException

from support import http_calls

PATHS = ("direct", "grpc", "http") * 2


class HttpFailure(Exception):
    pass


def by_run(client):
    def run(x):
        outputs = client.run("net", {"x": x})
        return outputs.version, outputs["y"]

    return run


def over_http(connection):
    def attempt(x):
        try:
            status, document, y = http_calls.infer(connection, x)
        except (OSError, HTTPException) as error:
            connection.close()
            raise HttpFailure(repr(error)) from error
        if status != 200:
            raise HttpFailure(document["error"])
        return int(document["model_version"]), y

    return attempt
