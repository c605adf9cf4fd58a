"""What a follower takes, and what it refuses."""

import ctypes
import json
import signal
import stat
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import edgehaul
from edgehaul.registry.signing import signing_key
from edgehaul.state.home import Home
from edgehaul_core.errors import ConfigError, NotFoundError, UsageError
from edgehaul_core.pki import keys
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.artifact import read_edition, write_edition
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.edition import Variant
from support import models, tools
from support.board import Board, deploy, deploy_json, wait_until
from support.following import FAST, polls, reaches, sees
from support.models import X
from support.om_files import write_om
from support.registry import Registry
from support.tflite_files import write_relu

CLONE_NEWNET = 0x40000000


@contextmanager
def inside(namespace):
    """This thread's new connections start in that network namespace."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as outside, Path("/run/netns", namespace).open() as target:
        assert setns(target.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert setns(outside.fileno(), CLONE_NEWNET) == 0


def test_a_follower_that_accepts_no_connection_takes_only_good_releases(board, old, new, tmp_path):
    with tools.linked_namespaces() as (site, behind), inside(site):
        board.inject(
            "agent",
            f"""
            import ctypes, os
            assert ctypes.CDLL(None).setns(os.open("/run/netns/{behind}", os.O_RDONLY), {CLONE_NEWNET}) == 0
            """,
        )
        with Registry(tmp_path / "registry", namespace=site, host="10.77.0.1") as registry:
            _offer_good_and_bad(board, registry, old, new, tmp_path)
        assert Path(f"/proc/{board.agent.pid}/ns/net").stat().st_ino == Path("/run/netns", behind).stat().st_ino
        assert not [link for link in board.agent.net_connections("inet") if link.status == "LISTEN"]


def _offer_good_and_bad(board, registry, old, new, folder):

    tag = registry.address()

    def publish(model, address=tag, **options):
        return edgehaul.publish(model, address, plain_http=True, **options)

    def manifest_of(address):
        with Repository(OciReference.parse(address), Login(plain_http=True)) as repository:
            return repository.manifest()

    def offer(manifest):
        with Repository(OciReference.parse(tag), Login(plain_http=True)) as repository:
            repository.put_manifest(manifest)

    def keeps_serving(state, cause):
        reaches(board, state, cause)
        status = board.status()
        assert (status.state, board.factor()) == ("degraded", 3)
        assert [reason for reason in status.reasons if tag in reason and cause in reason]

    assert board.follow(tag, plain_http=True, **FAST).state == "waiting"
    publish(old)
    first = manifest_of(tag)
    assert (reaches(board, "current").model, board.factor(), board.model().check) == ("net", 2, "passed")
    assert sees(board, publish(new)).state == "current"
    assert (board.factor(), board.model().version) == (3, 2)
    assert board.history("net").active.pushed_by.endswith(tag)

    five = models.scaling(folder / "five/net.onnx", 5)
    publish(five, inputs=[{"x": X}], expected=[{"y": X * 6}], compile=False)
    keeps_serving("failed", "cpu: ")
    polls(board)
    assert board.log_text().count("not switching") == 1

    aside = registry.address("models/net:aside")
    publish(five, aside)
    good = json.loads(manifest_of(aside))
    offer(json.dumps({**good, "annotations": {}}).encode())
    keeps_serving("refused", "is not signed")
    offer(json.dumps({**good, "annotations": json.loads(first)["annotations"]}).encode())
    keeps_serving("refused", "changed after it was signed")
    stored = [
        registry.blob_path(layer["digest"][7:]) for layer in good["layers"] if layer["digest"][7:] not in board.blobs()
    ]
    sound = stored[0].read_bytes()
    stored[0].write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    offer(json.dumps(good).encode())
    keeps_serving("failed", "did not arrive intact")
    stored[0].write_bytes(sound)
    offer(first)
    keeps_serving("refused", "a replay")

    registry.stop()
    reaches(board, "unreachable")
    assert board.factor() == 3
    registry.start()
    assert sees(board, publish(old)).state == "current"
    assert (board.factor(), board.status().state) == (2, "healthy")


def test_a_copy_by_skopeo_is_followed_behind_a_password_and_tls(board, registry, tag, old, tmp_path, monkeypatch):
    password = "s3cret: $(word)"
    edgehaul.publish(old, tag)
    with Registry(tmp_path / "mirror", password=password, tls=True) as mirror:
        copy = registry.copy_to(tag, mirror)
        command = ("follow", copy, "-d", "board", "--interval", "0.1")
        untrusted = deploy(*command, expect=1)
        assert "--registry-ca" in untrusted.stderr
        command += ("--registry-ca", mirror.authority)
        login = ("--username", mirror.username, "--password-stdin")
        wrong = deploy(*command, *login, stdin=f"{password}x\n", expect=1)
        assert "denies access" in wrong.stderr
        assert deploy_json(*command, *login, stdin=f"{password}\n")["devices"][0]["state"] == "current"
        mirror.log_in(tmp_path / "docker", monkeypatch)
        done = deploy(*command)
        assert "net is current" in done.stdout
        assert all(words in done.stderr for words in ("this host's public key", "your Docker login", "read-only"))
    assert board.factor() == 2
    (entry,) = deploy_json("follow")["devices"]
    assert [(each["address"], each["model"]) for each in entry["following"]] == [(copy, "net")]
    assert "s3cret" not in repr((wrong, done, entry, board.status(), board.log_text(), deploy("follow")))

    def holders():
        return [path for path in board.store.iterdir() if path.is_file() and b"s3cret" in path.read_bytes()]

    assert {stat.S_IMODE(path.stat().st_mode) for path in holders()} == {0o600}
    assert deploy_json("unfollow", "-d", "board")["devices"][0]["unfollowed"] == [copy]
    assert (holders(), board.following(), board.factor()) == ([], [], 2)


def test_a_tag_keeps_its_model_its_key_and_its_floor(board, registry, tag, old, new, tmp_path):
    edgehaul.publish(old, tag)
    with registry.repository(tag) as repository:
        first = repository.manifest()
        edgehaul.publish(new, tag)
        stranger = tmp_path / "stranger.pem"
        stranger.write_text(keys.public_key_of(keys.new_key()))
        assert "no trusted key" in board.follow(tag, keys=[stranger], **FAST).detail
        assert (board.follow(tag, **FAST).state, board.factor()) == ("current", 3)

        repository.put_manifest(first)
        assert "a replay" in board.follow(tag, **FAST).detail
        board.unfollow(tag)
        assert (board.follow(tag, **FAST).state, board.factor()) == ("current", 2)

        rival = tag.replace(":stable", ":rival")
        edgehaul.publish(new, rival)
        assert f"'net' follows {tag} already" in board.follow(rival, **FAST).detail
        board.unfollow(rival)

        edgehaul.publish(new, rival + "2", name="other")
        with registry.repository(rival + "2") as renamed:
            repository.put_manifest(renamed.manifest())
    reaches(board, "refused", "now holds the model 'other'")
    assert ([model.name for model in board.models()], board.factor()) == (["net"], 2)


def test_variants_that_do_not_suit_are_passed_over_before_their_download(board, registry, relay, tag, old, new):
    edgehaul.publish(new, tag)
    with registry.repository(tag) as repository:
        (unwanted,) = read_edition(repository, [edgehaul.public_key()])[1].latest.variants
        edgehaul.publish(old, tag)
        _, edition = read_edition(repository, [edgehaul.public_key()])
        manifest = unwanted.manifest
        unsuited = (
            replace(unwanted, machine="riscv64"),
            Variant("ascend", replace(manifest, backend="ascend")),
            replace(unwanted, manifest=replace(manifest, compiled={"opset_after": 999})),
        )

        def offer(variants, number):
            latest = replace(edition.latest, number=number, variants=variants)
            write_edition(
                repository, replace(edition, number=number, latest=latest), signing_key(Home.from_environment())
            )

        offer(unsuited[2:], edition.number + 1)
        assert "opset 999" in board.follow(relay.before(tag), **FAST).detail
        offer((*unsuited, *edition.latest.variants), edition.number + 2)
    reaches(board, "current")
    assert board.factor() == 2
    assert not [path for _, path, _ in relay.requests if manifest.model_files[0].digest in path]
    relay.requests.clear()
    wait_until(lambda: len(relay.requests) > 2)
    assert {method for method, _, _ in relay.requests} == {"HEAD"}


def test_an_om_is_followed_on_its_own_chip_and_a_tflite_anywhere(home, tag, tmp_path, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"\nsoc = "Ascend310B4"') as npu:
        edgehaul.publish(write_om(tmp_path / "net.om", soc="Ascend310P3"), tag)
        wrong = npu.follow(tag, **FAST)
        assert (wrong.state, npu.blobs()) == ("failed", set())
        assert "built for Ascend310P3, and the device's chip is Ascend310B4" in wrong.detail
        edgehaul.publish(write_om(tmp_path / "net.om"), tag)
        reaches(npu, "current", "ascend-sim")
        assert (npu.model().state, npu.model().simulated) == ("serving", True)

        edgehaul.publish(write_relu(tmp_path / "net.tflite"), tag)
        reaches(npu, "current", "litert")
        assert (npu.model().backend, npu.model().check) == ("litert", "passed")


def test_a_model_that_was_published_for_ncnn_is_followed_and_rolled_out(board, tag, old, new, tmp_path, toolchains):
    edgehaul.publish(old, tag, compile=edgehaul.CompileOptions(targets=["ncnn", "cpu"]))
    assert board.follow(tag, **FAST).state == "current"
    assert (board.model().backend, board.model().check, board.factor()) == ("ncnn", "passed", 2)
    edgehaul.compile(new, built := tmp_path / "net.ncnn")
    edgehaul.publish(built, f"{tag}-built", source=new)
    (outcome,) = edgehaul.roll_out([board], f"{tag}-built").outcomes
    assert (outcome.value.backend, outcome.value.check, board.factor()) == ("ncnn", "passed", 3)


def test_an_agent_loads_nothing_until_it_follows_and_says_what_it_lacks(board, tag, tmp_path):
    listing = tmp_path / "modules"
    board.inject(
        "agent",
        f"""
        import pathlib, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: pathlib.Path({str(listing)!r}).write_text(" ".join(sys.modules)))
        class Absent:
            def find_spec(self, name, *_):
                if name == "requests":
                    raise ModuleNotFoundError("No module named 'requests'")
        sys.meta_path.insert(0, Absent())
        """,
    )
    assert (board.status().state, board.following(), board.unfollow()) == ("healthy", [], [])
    with pytest.raises(NotFoundError, match="does not follow"):
        board.unfollow(tag)
    board.agent.send_signal(signal.SIGUSR1)
    modules = wait_until(lambda: listing.exists() and listing.read_text().split())
    ours = ("edgehaul_agent.follower.", "edgehaul_core.registry", "requests", "urllib3", "cryptography")
    assert [name for name in modules if name.startswith(ours)] == ["edgehaul_agent.follower.lazy"]
    with pytest.raises(ConfigError, match=r"needs the requests .*deploy agent install"):
        board.follow(tag)
    for bad in ({"interval_s": 0.05}, {"interval_s": float("nan")}, {"username": "me"}):
        with pytest.raises(UsageError):
            board.follow(tag, **bad)
    assert board.following() == []
