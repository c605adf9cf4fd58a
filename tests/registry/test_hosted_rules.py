"""The rules of hosted registries, applied before a real docker-registry."""

import json

import pytest

import edgehaul
from edgehaul.registry import api
from edgehaul_core import errors
from support.board import deploy
from support.registry import Registry, log_in
from support.registry_fronts import TokenService, oci_error

# The general-purpose entries of the GitLab registry's docs/supported-media-types.md.
GITLAB_TYPES = {
    "application/vnd.oci.empty.v1+json",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.oras.config.v1+json",
    "application/vnd.unknown.config.v1+json",
}
# Those that Quay allows by default, less the image's config, whose content Quay also validates.
QUAY_TYPES = {
    "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.unknown.config.v1+json",
}


def writes_manifest(request):
    return request.command == "PUT" and "/manifests/" in request.path


def writes_tag(request):
    return writes_manifest(request) and "/manifests/sha256:" not in request.path


def allowing(types):
    def rule(request):
        if not writes_manifest(request):
            return None
        manifest = json.loads(request.body)
        used = [
            manifest.get("artifactType"),
            *(part["mediaType"] for part in (manifest["config"], *manifest["layers"])),
        ]
        unknown = [name for name in used if name and name not in types]
        return unknown and oci_error(400, "MANIFEST_INVALID", "manifest invalid", f"unknown media type: {unknown[0]}")

    return rule


@pytest.fixture
def refused(monkeypatch):
    """Publishes, requires a refusal before the compiler starts, and returns it."""

    def publish(model, address):
        with monkeypatch.context() as patch, pytest.raises(errors.EdgehaulError) as refusal:
            patch.setattr(api, "build_variants", lambda *_: pytest.fail("the model was compiled first"))
            edgehaul.publish(model, address)
        return refusal.value

    return publish


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A registry that verifies signed tokens, to which "writer" is logged in."""
    with TokenService(tmp_path) as tokens, Registry(tmp_path / "hub", tokens=tokens) as registry:
        repositories = registry.folder / "data/docker/registry/v2/repositories"
        tokens.exists = lambda name: (repositories / name).exists()
        registry.tokens = tokens
        registry.use = lambda user, word="secret": log_in(tmp_path / "docker", monkeypatch, registry.host, user, word)
        registry.use("writer")
        yield registry


def test_the_first_publish_and_promote_work_where_a_missing_repository_answers_401(hub, old, new):
    first = edgehaul.publish(old, hub.address())
    assert edgehaul.publish(new, hub.address(), percent=10).stable_digest == first.digest
    assert edgehaul.promote(hub.address(), to=hub.address("other/net:stable")).uploaded_bytes > 0
    assert edgehaul.promote(hub.address()).percent == 100


@pytest.mark.parametrize(("status", "code"), [(401, "UNAUTHORIZED"), (403, "DENIED"), (403, "NAME_UNKNOWN")])
def test_the_first_publish_works_where_reading_is_denied_until_there_is_a_manifest(proxy, proxied, old, status, code):
    def rule(request):
        is_missing = not any(map(writes_manifest, proxy.seen))
        return is_missing and request.command in ("GET", "HEAD") and oci_error(status, code, "no access")

    proxy.rule = rule
    assert edgehaul.publish(old, proxied).warnings == ()


def test_a_login_without_the_rights_is_refused_early_and_not_taken_for_an_empty_tag(hub, old, new, refused):
    first = edgehaul.publish(old, hub.address())
    for login, reason in (
        (("writer", "wrong"), "incorrect username or password"),
        (("reader",), '"Action": "push"'),
        (("blind",), "UNAUTHORIZED: authentication required"),
    ):
        hub.use(*login)
        for address in (hub.address(), hub.address("missing/net:stable")):
            error = refused(new, address)
            assert isinstance(error, errors.AccessDeniedError) and reason in error.message
    hub.use("writer")
    assert edgehaul.promote(hub.address()).digest == first.digest


@pytest.mark.parametrize(("status", "kind"), [(403, errors.AccessDeniedError), (503, errors.UnreachableError)])
def test_a_tag_that_cannot_be_read_is_not_replaced(proxy, proxied, address, old, new, refused, status, kind):
    first = edgehaul.publish(old, address)
    proxy.rule = lambda request: request.path.endswith("/stable") and oci_error(status, "UNKNOWN", "not now")
    assert isinstance(refused(new, proxied), kind)
    assert not [request for request in proxy.seen if request.command == "PUT" and request.path.endswith("/stable")]
    assert edgehaul.promote(address).digest == first.digest


def test_a_passing_denial_does_not_lose_the_stable_release(proxy, proxied, address, old, new):
    first = edgehaul.publish(old, address)
    proxy.rule = lambda request: len(proxy.seen) == 1 and oci_error(403, "DENIED", "not now")
    assert edgehaul.publish(new, proxied, percent=10).stable_digest == first.digest


def test_a_follower_and_a_push_need_only_the_right_to_pull(hub, board, old, new):
    edgehaul.publish(old, hub.address())
    hub.use("reader")
    hub.tokens.seen.clear()
    assert board.push(hub.address()).check == "passed"
    assert board.follow(hub.address()).state == "current"
    assert {request.path.rpartition("%3A")[2] for request in hub.tokens.seen} == {"pull"}


@pytest.mark.parametrize("types", [GITLAB_TYPES, QUAY_TYPES], ids=["gitlab", "quay"])
def test_a_list_of_allowed_media_types_admits_an_edition(proxy, proxied, old, types):
    proxy.rule = allowing(types)
    assert edgehaul.publish(old, proxied).digest == edgehaul.promote(proxied).digest


def test_a_refused_media_type_is_named_before_the_model_is_compiled(proxy, proxied, old, refused):
    proxy.rule = allowing({"application/vnd.oci.image.config.v1+json"})
    assert "(MANIFEST_INVALID: manifest invalid: unknown media type: application/vnd." in refused(old, proxied).message
    shown = json.loads(deploy("publish", old, proxied, "--json", expect=1).stdout)
    assert "unknown media type" in shown["error"] and shown["error_kind"] == "EdgehaulError"
    assert max(proxy.uploads()) < 100


@pytest.mark.parametrize(("status", "code"), [(412, "PRECONDITION"), (400, "TAG_INVALID")], ids=["harbor", "ecr"])
def test_an_immutable_tag_is_named_as_the_cause(proxy, proxied, old, new, status, code):
    edgehaul.publish(old, proxied)
    proxy.rule = lambda request: writes_tag(request) and oci_error(status, code, "the tag is immutable")
    with pytest.raises(errors.EdgehaulError, match=f"{code}: the tag is immutable.*use a new tag"):
        edgehaul.publish(new, proxied)


def test_a_publish_writes_its_tag_once_so_that_it_cannot_bring_back_an_older_edition(proxy, proxied, old, new):
    for model in (old, new):
        edgehaul.publish(model, proxied)
    assert sum(map(writes_tag, proxy.seen)) == 2


def test_a_registry_that_takes_only_tagged_manifests_is_published_to(proxy, proxied, old):
    proxy.rule = lambda request: "/manifests/sha256:" in request.path and oci_error(405, "UNSUPPORTED", "unsupported")
    assert edgehaul.publish(old, proxied).digest == edgehaul.promote(proxied).digest


def test_the_checks_leave_one_untagged_manifest_and_no_open_upload(registry, address, old):
    for _ in range(2):
        with pytest.raises(errors.UnsupportedModelError, match="litert runs no"):
            edgehaul.publish(old, address, backend="litert")
    folder = registry.folder / "data/docker/registry/v2/repositories" / address.split("/", 3)[3].partition(":")[0]
    left = [
        len(list(folder.glob(pattern))) for pattern in ("_manifests/revisions/*/*", "_manifests/tags/*", "_uploads/*")
    ]
    assert left == [1, 0, 0]
