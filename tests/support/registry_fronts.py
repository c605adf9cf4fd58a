"""What stands before a real docker-registry at a hosted one: a token service, and a proxy with rules."""

import base64
import http.client
import json
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from support.registry import self_signed

CUT = "cut"


def oci_error(status, code, message, detail=None):
    body = {"errors": [{"code": code, "message": message, "detail": detail}]}
    return status, {"Content-Type": "application/json"}, json.dumps(body).encode()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        if (answer := self.server.respond(self)) == CUT:
            return
        status, headers, body = answer
        with suppress(ConnectionError):
            self.send_response_only(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = do_DELETE = answer


class _Server(ThreadingHTTPServer):
    """A context manager. `seen` lists the requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host, self.seen = f"127.0.0.1:{self.server_port}", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(_Server):
    """`rule` gets each request, and returns an answer, CUT to close the connection, or None to pass the request on."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.rule = upstream, lambda request: None

    def address(self, name):
        return f"oci://{self.host}/{name}"

    def respond(self, request):
        return self.rule(request) or self.forward(request)

    def forward(self, request):
        with closing(http.client.HTTPConnection(self.upstream, timeout=60)) as connection:
            connection.request(request.command, request.path, request.body, dict(request.headers))
            answer = connection.getresponse()
            headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
            return answer.status, headers, answer.read()

    def forward_half(self, request):
        """As a link that fails within the body. Returns when the registry has dealt with that."""
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(self.upstream.split(":"), timeout=60) as link:
            link.sendall(f"{request.requestline}\r\n{head}\r\n".encode() + request.body[: len(request.body) // 2])
            link.shutdown(socket.SHUT_WR)
            link.recv(1)
        return CUT

    def uploads(self):
        """The sizes of the bodies that were sent to upload sessions."""
        return [len(request.body) for request in self.seen if "/uploads/" in request.path and request.body]


class TokenService(_Server):
    """Signs the JSON web tokens of Distribution's token protocol. Each user's password is "secret".

    A token for a repository that `exists` does not find grants nothing, unless it was asked for in order to push.
    """

    def __init__(self, folder):
        super().__init__()
        self.rights = {"writer": {"pull", "push"}, "reader": {"pull"}, "blind": {"push"}}
        self.exists = lambda name: True
        certificate, key = self_signed(folder)
        self._key = serialization.load_pem_private_key(key.read_bytes(), None)
        der = x509.load_pem_x509_certificate(certificate.read_bytes()).public_bytes(serialization.Encoding.DER)
        self._header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(der).decode()]}
        self.settings = {
            "realm": f"http://{self.host}/token",
            "service": "registry",
            "issuer": "tests",
            "rootcertbundle": str(certificate),
        }

    def respond(self, request):
        login = base64.b64decode(request.headers.get("Authorization", "Basic ")[6:]).decode()
        user, _, password = login.partition(":")
        if login and (user not in self.rights or password != "secret"):
            return 401, {}, b'{"details":"incorrect username or password"}'
        query, now = parse_qs(urlsplit(request.path).query), int(time.time())
        access = [self._grant(user, *scope.split(":")) for scope in query.get("scope", [])]
        claims = {"iss": "tests", "sub": user, "aud": query["service"][0], "nbf": now, "exp": now + 300}
        return 200, {}, json.dumps({"token": self._sign(claims | {"access": access})}).encode()

    def _grant(self, user, kind, name, actions):
        granted = self.rights.get(user, set()) & set(actions.split(","))
        if not (self.exists(name) or "push" in granted):
            granted -= {"pull"}
        return {"type": kind, "name": name, "actions": sorted(granted)}

    def _sign(self, claims):
        text = b".".join(_encoded(json.dumps(part).encode()) for part in (self._header, claims))
        numbers = utils.decode_dss_signature(self._key.sign(text, ec.ECDSA(hashes.SHA256())))
        return (text + b"." + _encoded(b"".join(number.to_bytes(32, "big") for number in numbers))).decode()


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")
