"""Uploads through a proxy that cuts connections or has a hosted registry's limits, to a real docker-registry."""

import hashlib
import io
import os
import tracemalloc

import pytest

import edgehaul
from edgehaul.registry.upload import upload
from edgehaul.state.home import Home
from edgehaul_core import errors
from edgehaul_core.registry.upload import Uploader, UploadObserver
from support import models
from support.registry_fronts import CUT, oci_error

pytestmark = pytest.mark.usefixtures("small_chunks")
WHOLE = [100_000] * 4 + [50_000]


@pytest.fixture
def put(registry, proxy, address, proxied):
    """Uploads 450 kB, requires that the registry holds them, and returns the sizes of the bodies sent."""

    def run():
        data = os.urandom(450_000)
        with registry.repository(proxied) as repository:
            digest = Uploader(repository).put_bytes(data)
        with registry.repository(address) as repository, repository.blob(digest[7:]) as (_, pieces):
            assert b"".join(pieces) == data
        return proxy.uploads()

    return run


def at_bodies(proxy, numbers, rule):
    """Applies `rule` to those of the requests with a body."""
    return lambda request: request.body and len(proxy.uploads()) in numbers and rule(request)


def test_each_cut_costs_only_its_chunk(proxy, put):
    proxy.rule = at_bodies(proxy, {2, 3, 4, 5, 7, 8, 9, 10}, lambda request: CUT)
    assert put() == [100_000] * 12 + [50_000]
    assert [request.command for request in proxy.seen].count("POST") == 1


def test_an_outage_of_the_registry_keeps_the_session(proxy, put):
    proxy.rule = lambda request: 4 <= len(proxy.seen) < 10 and oci_error(503, "UNAVAILABLE", "service unavailable")
    assert put() == [100_000, *WHOLE]


def test_a_rate_limit_keeps_the_session(proxy, put):
    proxy.rule = at_bodies(proxy, {3, 4, 5}, lambda request: oci_error(429, "TOOMANYREQUESTS", "slow down"))
    assert put() == [100_000] * 3 + WHOLE


def test_a_full_quota_is_reported_without_another_upload(proxy, put):
    proxy.rule = lambda request: request.command == "PUT" and oci_error(413, "DENIED", "quota exceeded")
    with pytest.raises(errors.EdgehaulError, match="quota exceeded"):
        put()
    assert proxy.uploads() == WHOLE


def test_an_upload_continues_from_the_offset_that_the_registry_reports(proxy, put):
    """A registry may keep a part of a chunk, and report it with a new Location."""
    kept = []

    def rule(request):
        if request.command == "GET":
            return 204, {name: kept[0][name] for name in ("Range", "Location")}, b""
        if request.body and len(proxy.uploads()) == 2:
            request.body = request.body[:70_000]
            request.headers.replace_header("Content-Length", "70000")
            request.headers.replace_header("Content-Range", "100000-169999")
            kept.append(proxy.forward(request)[1])
            return CUT
        return None

    proxy.rule = rule
    assert put() == [100_000, 70_000, 100_000, 100_000, 80_000]


def test_an_upload_starts_again_if_the_registry_drops_the_session(proxy, put):
    """Distribution 2 does that when a chunk arrives in part."""
    proxy.rule = at_bodies(proxy, {2}, proxy.forward_half)
    assert sum(put()) <= 650_000


def test_a_blob_is_not_sent_again_when_only_the_last_answer_was_lost(proxy, put):
    proxy.rule = at_bodies(proxy, {5}, lambda request: proxy.forward(request) and CUT)
    assert put() == WHOLE


@pytest.mark.parametrize(
    "status",
    [
        oci_error(405, "UNSUPPORTED", "no"),
        oci_error(500, "UNKNOWN", "no"),
        (204, {}, b""),
        (204, {"Range": "0-9"}, b""),
    ],
    ids=["405", "500", "silent", "wrong"],
)
def test_an_upload_starts_again_without_a_true_status(proxy, put, status):
    cut = at_bodies(proxy, {2}, lambda request: CUT)
    proxy.rule = lambda request: status if request.command == "GET" else cut(request)
    assert put()[-5:] == WHOLE


@pytest.mark.parametrize("status", [400, 405, 500, 501])
def test_a_registry_without_chunks_gets_one_piece(proxy, put, status):
    proxy.rule = lambda request: request.command == "PATCH" and oci_error(status, "UNSUPPORTED", "no chunks")
    assert put()[-1] == 450_000


def test_chunks_shrink_to_the_limit_of_ghcr(proxy, put):
    refusal = oci_error(416, "REQUESTED_RANGE_NOT_SATISFIABLE", "the request body is too large")
    proxy.rule = lambda request: len(request.body) > 40_000 and refusal
    assert put() == [100_000, *[40_000] * 11, 10_000]


def test_a_minimum_length_is_kept_and_the_answers_of_ecr_are_accepted(proxy, put):
    def rule(request):
        status, headers, body = proxy.forward(request)
        if request.command == "PATCH":
            return 201, headers | {"Range": "0-149999"}, body
        return status, headers | {"OCI-Chunk-Min-Length": "150000"}, body

    proxy.rule = rule
    assert put() == [150_000] * 3


def test_a_refusal_of_every_form_ends_the_upload_and_its_sessions(proxy, put):
    proxy.rule = lambda request: request.body and oci_error(413, "SIZE_INVALID", "too large")
    with pytest.raises(errors.EdgehaulError, match="SIZE_INVALID: too large"):
        put()
    assert [request.command for request in proxy.seen] == ["POST", "PATCH", "DELETE"] * 2 + ["POST", "PUT", "DELETE"]


def test_a_repeated_publish_continues_the_upload(proxy, proxied, tmp_path):
    model, records = models.heavy(tmp_path / "net.onnx", 800_000), Home.from_environment().root / "uploads"
    proxy.rule = lambda request: proxy.uploads().count(100_000) > 5 and CUT
    with pytest.raises(errors.UnreachableError, match="Run the command again"):
        edgehaul.publish(model, proxied, compile=False)
    assert len(list(records.iterdir())) == 1
    proxy.rule = lambda request: None
    proxy.seen.clear()
    edgehaul.publish(model, proxied, compile=False)
    assert proxy.uploads().count(100_000) == 3
    assert not list(records.iterdir())


def test_two_commands_never_share_a_session(registry, proxy, proxied, tmp_path):
    (path := tmp_path / "file").write_bytes(data := os.urandom(450_000))

    def run(on_bytes):
        with registry.repository(proxied) as repository:
            digest = hashlib.sha256(data).hexdigest()
            upload(Uploader(repository), Home.from_environment(), digest, path, on_bytes, pytest.fail)

    run(lambda offset: offset == 200_000 and run(lambda _: None))
    assert sorted(proxy.uploads()) == sorted(WHOLE * 2)


def test_a_chunk_is_never_held_in_memory(registry, address, monkeypatch):
    monkeypatch.setattr("edgehaul_core.registry.upload.CHUNK_BYTES", 10 * 2**20)
    source = io.BytesIO(data := bytes(12 * 2**20))
    with registry.repository(address) as repository:
        tracemalloc.start()
        try:
            Uploader(repository).put(hashlib.sha256(data).hexdigest(), source, UploadObserver())
            assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
        finally:
            tracemalloc.stop()
