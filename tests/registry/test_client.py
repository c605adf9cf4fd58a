"""The client against small servers on loopback, for what docker-registry cannot be made to do."""

import base64
import hashlib
import io
import json
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from urllib3 import HTTPResponse

from edgehaul.registry.download import download
from edgehaul_core import errors
from edgehaul_core.manifest import File
from edgehaul_core.registry import upload
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.session import RegistrySession
from support.machine import free_port
from support.registry import self_signed

BASIC = f"Basic {base64.b64encode(b'me:secret').decode()}"
CHALLENGE = (401, {"WWW-Authenticate": 'Basic realm="r"'}, b"")
DATA = bytes(range(256)) * 1024
DIGEST = hashlib.sha256(DATA).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.authorization = self.headers.get("Authorization")
        self.server.seen.append(self)
        status, headers, body = self.server.respond(self)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path):
    """Starts a server that answers a request with `respond`'s status, headers and body."""
    with ExitStack() as running:

        def start(respond, tls=False):
            server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.respond, server.seen, server.authority = respond, [], None
            server.host = f"127.0.0.1:{server.server_port}"
            if tls:
                certificate, key = self_signed(tmp_path)
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate, key)
                server.socket = context.wrap_socket(server.socket, server_side=True)
                server.authority = certificate.read_text()
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            running.callback(server.shutdown)
            return server

        yield start


def client(server):
    return Repository(OciReference(server.host, "net", "v1"), Login("me", "secret", server.authority))


def guarded(respond):
    return lambda request: respond(request) if request.authorization == BASIC else CHALLENGE


def fetch(repository):
    with repository.blob(DIGEST) as (_, pieces):
        return b"".join(pieces)


@pytest.mark.parametrize("tls", [False, True])
def test_credentials_stay_behind_at_a_redirect(serve, tls, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login other password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    storage = serve(lambda request: (200, {}, DATA))
    registry = serve(guarded(lambda request: (307, {"Location": f"http://{storage.host}/blob"}, b"")), tls)
    with client(registry) as repository:
        assert fetch(repository) == DATA
        for challenge in ('Basic realm="r"', f'Bearer realm="http://{storage.host}/token"'):
            storage.respond = lambda request, challenge=challenge: (401, {"WWW-Authenticate": challenge}, b"")
            with pytest.raises(errors.AccessDeniedError, match=storage.host):
                fetch(repository)
    assert [request.authorization for request in storage.seen] == [None] * 3
    assert [request.authorization for request in registry.seen] == [None, BASIC, BASIC, BASIC]


def test_an_upload_to_another_host_is_streamed_without_credentials(serve, monkeypatch):
    storage = serve(lambda request: (201, {}, b""))
    registry = serve(guarded(lambda request: (202, {"Location": f"http://{storage.host}/up?state=1"}, b"")))
    monkeypatch.setattr(upload, "CHUNK_BYTES", len(DATA) * 3)
    observer, counts = upload.UploadObserver(), []
    observer.sent = counts.append
    with client(registry) as repository:
        upload.Uploader(repository).put(DIGEST, io.BytesIO(DATA * 5), observer)
    assert [(each.command, each.authorization, each.body, each.path) for each in storage.seen] == [
        ("PATCH", None, DATA * 3, "/up?state=1"),
        ("PUT", None, DATA * 2, f"/up?state=1&digest=sha256%3A{DIGEST}"),
    ]
    assert counts == [len(DATA) * n for n in (2, 3, 5, 5)]


@pytest.mark.parametrize(
    ("status", "headers", "body", "shown"),
    [
        (
            400,
            {},
            {"errors": [{"code": "A", "message": "b", "detail": {"c": 1}}, {"code": "D"}]},
            '(A: b: {"c": 1}; D)',
        ),
        (403, {}, {"errors": [{"code": "DENIED", "message": "quota\x1b[2J\nfull"}]}, r"(DENIED: quota\x1b[2J full)"),
        (429, {}, {"errors": [{"code": "TOOMANYREQUESTS"}]}, "429 (TOOMANYREQUESTS)"),
        (400, {}, {"errors": [{"message": "x" * 9000}]}, f"({'x' * 500}...)"),
        (400, {}, {"errors": [{"message": f"bad header {BASIC}"}]}, "(bad header Basic ...)"),
        (400, {"Content-Type": "text/plain"}, b"no such project\n", "400 (no such project)"),
        (400, {"Content-Type": "text/html"}, b"<html>", "status 400"),
        (400, {}, {"errors": {"code": 1}}, "status 400"),
        (400, {}, b"[" * 50_000, "status 400"),
        (400, {}, b" " * 2**21, "status 400"),
    ],
    ids=["all", "control", "outage", "long", "login", "text", "page", "shape", "deep", "huge"],
)
def test_a_registrys_reason_is_shown_as_short_inert_text(serve, status, headers, body, shown):
    answer = status, headers, body if isinstance(body, bytes) else json.dumps(body).encode()
    with client(serve(guarded(lambda request: answer))) as repository:
        for ask in (repository.manifest, lambda: repository.put_manifest(b"{}"), repository.tag_digest):
            with pytest.raises(errors.EdgehaulError) as refusal:
                ask()
            is_bare = status == 429 and ask == repository.tag_digest  # An outage is not worth a second request.
            assert refusal.value.message.endswith("status 429" if is_bare else shown)


def test_a_token_is_kept_until_it_expires(serve, capfd):
    valid = ["first"]
    issuer = serve(guarded(lambda request: (200, {}, json.dumps({"token": valid[0]}).encode())))
    challenge = {
        "WWW-Authenticate": f'Bearer realm="http://{issuer.host}/token",service="s",scope="repository:net:pull"'
    }
    registry = serve(lambda r: (200, {}, DATA) if r.authorization == f"Bearer {valid[0]}" else (401, challenge, b""))
    with client(registry) as repository:
        assert fetch(repository) == fetch(repository) == DATA
        assert [request.path for request in issuer.seen] == ["/token?service=s&scope=repository%3Anet%3Apull"]
        valid[0] = "second"
        assert fetch(repository) == DATA
        assert len(issuer.seen) == 2
        valid[0] = "third"
        for answer, error in (
            ((401, {}, b""), errors.AccessDeniedError),
            ((503, {}, b""), errors.UnreachableError),
            ((200, {}, b"<html>"), errors.UnreachableError),
        ):
            issuer.respond = lambda request, answer=answer: answer
            with pytest.raises(error, match=issuer.host):
                fetch(repository)
    assert BASIC not in [request.authorization for request in registry.seen]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "form",
    [
        'Bearer realm="{}",service="s",scope="repository:net:pull,push"',
        'bearer Scope="repository:net:pull,push", error="", Realm="{}", service=s',
        'Bearer realm="{}",service="s",scope="repository:net:pull,push", Basic realm="other"',
        'Bearer realm = "{}" service="s"; scope="repository:net:pull,push", Bearer realm="other",service="z"',
    ],
)
def test_every_form_of_a_challenge_asks_for_the_same_token(serve, form):
    issuer = serve(guarded(lambda request: (200, {}, b'{"token": "t"}')))
    challenge = {"WWW-Authenticate": form.format(f"http://{issuer.host}/token")}
    registry = serve(lambda r: (200, {}, DATA) if r.authorization == "Bearer t" else (401, challenge, b""))
    with client(registry) as repository:
        assert fetch(repository) == DATA
    assert [request.path for request in issuer.seen] == ["/token?service=s&scope=repository%3Anet%3Apull%2Cpush"]


def test_a_registry_with_tls_cannot_have_the_password_sent_without(serve):
    issuer = serve(lambda request: (200, {}, b'{"token": "t"}'))
    registry = serve(lambda request: (401, {"WWW-Authenticate": f'Bearer realm="http://{issuer.host}/"'}, b""), True)
    with client(registry) as repository, pytest.raises(errors.AccessDeniedError, match="without TLS"):
        repository.tag_digest()
    assert not issuer.seen


def test_beyond_loopback_plain_http_takes_a_request():
    address, base = OciReference("registry.invalid", "net", "v1"), "https://registry.invalid/v2/"
    for location in ("http://registry.invalid/x", "http://127.0.0.1/x"):
        with pytest.raises(errors.AccessDeniedError, match="without TLS"):
            RegistrySession(address, Login()).resolve(base, location)
        assert RegistrySession(address, Login(plain_http=True)).resolve(base, location) == location


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((500, {}, b""), errors.UnreachableError, "status 500"),
        ((429, {}, b""), errors.UnreachableError, "status 429"),
        ((403, {}, b""), errors.AccessDeniedError, "docker login"),
        ((302, {"Location": "/again"}, b""), errors.UnreachableError, "redirects more than"),
        ((200, {}, b" " * (4 * 2**20 + 1)), errors.UnsupportedModelError, "larger than"),
        ((200, {"Content-Length": 9}, b"{"), errors.UnreachableError, "broke off"),
    ],
    ids=["500", "429", "403", "loop", "large", "cut"],
)
def test_a_bad_answer_is_a_clear_error(serve, answer, error, words):
    with client(serve(lambda request: answer)) as repository, pytest.raises(error, match=words):
        repository.manifest()


def test_a_short_body_is_an_outage_where_urllib3_lets_it_pass(serve, monkeypatch):
    opening = HTTPResponse.__init__

    def as_before_version_2(self, *given, **options):
        opening(self, *given, **options | {"enforce_content_length": False})

    monkeypatch.setattr(HTTPResponse, "__init__", as_before_version_2)
    server = serve(lambda request: (200, {"Content-Length": 9}, b"{"))
    with client(server) as repository, pytest.raises(errors.UnreachableError, match="broke off"):
        fetch(repository)


def test_a_closed_port_is_unreachable():
    repository = Repository(OciReference(f"127.0.0.1:{free_port()}", "net", "v1"), Login())
    with repository, pytest.raises(errors.UnreachableError, match=r"does not answer \(Connection refused\)"):
        repository.tag_digest()


def test_a_download_resumes_and_copes_with_a_server_that_cannot(serve, tmp_path):
    def in_thirds(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"Content-Length": len(DATA) - start, "Content-Range": f"bytes {start}-{len(DATA) - 1}/{len(DATA)}"}
        return 206 if start else 200, headers, DATA[start : start + 100_000]

    server, file = serve(in_thirds), File("model", DIGEST, len(DATA))
    with client(server) as repository:
        download(repository, file, tmp_path / "a", lambda _: None)
        assert [bool(request.headers["Range"]) for request in server.seen[:2]] == [False, True]
        server.respond = lambda request: (200, {}, DATA) if request.headers["Range"] else in_thirds(request)
        download(repository, file, tmp_path / "b", lambda _: None)
        server.respond = lambda request: (200, {}, DATA * 9)
        with pytest.raises(errors.DamagedFileError):
            download(repository, file, tmp_path / "c", lambda _: None)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == DATA
    assert (tmp_path / "c").stat().st_size < len(DATA) * 2
