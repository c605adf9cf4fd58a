"""The whole cycle against Gitea, with its own token service, and against go-containerregistry."""

import os

import pytest

import edgehaul
from edgehaul_core import errors
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.upload import Uploader
from support import models, other_registries
from support.following import FAST, sees
from support.other_registries import PASSWORD, USERNAME
from support.registry import log_in, skopeo
from support.registry_fronts import CUT, Proxy


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["gitea", "crane"])
def test_a_release_is_uploaded_followed_promoted_and_copied(
    name, board, registry, address, old, new, tmp_path, monkeypatch, small_chunks
):
    (folder := tmp_path / name).mkdir()
    with getattr(other_registries, name)(folder) as host:
        tag = f"oci://{host}/{USERNAME}/net:stable"
        if name == "gitea":
            _require_refusals(host, tag, old, tmp_path / "docker", monkeypatch)
        log_in(tmp_path / "docker", monkeypatch, host, USERNAME, PASSWORD)
        first = edgehaul.publish(old, tag)
        assert (board.follow(tag, **FAST).state, board.factor()) == ("current", 2)
        assert edgehaul.publish(new, tag, percent=0).stable_digest == first.digest
        assert (sees(board, edgehaul.promote(tag)).state, board.factor()) == ("current", 3)
        board.unfollow()

        heavy = edgehaul.publish(models.heavy(tmp_path / "heavy/net.onnx", 3 * small_chunks), tag)
        other = f"oci://{host}/{USERNAME}/other:stable"
        assert edgehaul.promote(tag, to=other).digest == heavy.digest
        flags = ["--src-tls-verify=false", "--dest-tls-verify=false", f"--src-creds={USERNAME}:{PASSWORD}"]
        skopeo("copy", *flags, other, address)
        board.remove("net")
        assert board.push(address).check == "passed"

        with Proxy(host) as proxy:
            sent_bytes = [_upload_with_a_cut(proxy, cut) for cut in (lambda request: CUT, proxy.forward_half)]
        assert sent_bytes[0] == {"gitea": 550_000, "crane": 750_000}[name]


def _require_refusals(host, tag, model, config, monkeypatch):
    with pytest.raises(errors.AccessDeniedError, match="without a login"):
        edgehaul.publish(model, tag)
    log_in(config, monkeypatch, host, USERNAME, "wrong")
    with pytest.raises(errors.AccessDeniedError, match=f"to '{USERNAME}'"):
        edgehaul.publish(model, tag)


def _upload_with_a_cut(proxy, cut):
    """Returns how many bytes it took to store 450 kB."""
    data, place = os.urandom(450_000), OciReference(proxy.host, f"{USERNAME}/net", "stable")
    proxy.seen.clear()
    proxy.rule = lambda request: request.body and len(proxy.uploads()) == 3 and cut(request)
    with Repository(place, Login(USERNAME, PASSWORD)) as repository:
        digest = Uploader(repository).put_bytes(data)
        with repository.blob(digest[7:]) as (_, pieces):
            assert b"".join(pieces) == data
    return sum(proxy.uploads())
