"""Single polls of a real registry, in an order that the test sets, by a follower that starts no worker."""

import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

import edgehaul
from edgehaul.registry.subscribe import subscription_for
from edgehaul.state.home import Home
from edgehaul_agent.follower import followers, manual_overrides, state
from edgehaul_agent.follower.poller import Poller
from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.errors import CheckFailedError, StorageError, UnreachableError
from edgehaul_core.manifest import File
from edgehaul_core.messages import Capabilities


def publish(model, tag, percent=100):
    return edgehaul.publish(model, tag, compile=False, check=False, percent=percent)


class Follower:
    """It stands in for the agent's other parts. `serving` is the manifest that was activated last."""

    def __init__(self, store, address, repository):
        store.mkdir()
        self.store, self.repository, self.serving, self.failing = store, repository, None, False
        self.catalog = SimpleNamespace(report=pytest.fail, models=lambda: {"net": True}, digests=set)
        self.router = SimpleNamespace(
            get=lambda _: SimpleNamespace(release=SimpleNamespace(manifest=self.serving, automatic_rollback=None)),
            status=lambda _: SimpleNamespace(damaged=False),
            damage=list,
        )
        self.identity, self.blobs, self.manager = SimpleNamespace(device_id="a"), Blobs(store, set), self
        self.restart()
        self.followers.follow(subscription_for(Home.from_environment(), address))

    def probe(self, backend, *_):
        return Capabilities(backend, ("onnx",), "runtime")

    def activate(self, models, *_, manual):
        if self.failing:
            raise CheckFailedError("the outputs differ")
        self.serving = models[0].manifest

    def restart(self):
        self.followers = followers.Followers(self)

    def push(self):
        self.serving = SimpleNamespace(identity="by hand", files=(), source=SimpleNamespace(digest="by hand"))
        self.followers.on_manual_change("net")

    def poll(self):
        """The state, and the digest of what serves."""
        (only,) = self.followers._subscription_states.values()
        only.poll_ended(Poller(only, self, self.followers.pin)._poll(self.repository))
        return only.status().state, self.serving and self.serving.source.digest


@pytest.fixture
def follower(registry, tag, tmp_path, monkeypatch):
    monkeypatch.setattr(followers.Followers, "_start", lambda *_: None)
    monkeypatch.setattr(manual_overrides, "LOOK_PATIENCE_S", 60)
    with registry.repository(tag) as repository:
        yield Follower(tmp_path / "store", tag, repository)


HELD = ("held", "by hand")


@pytest.mark.parametrize("polled", [True, False])
def test_only_what_is_published_after_a_change_by_hand_ends_its_hold(follower, tag, old, new, polled):
    publish(old, tag)
    if polled:
        follower.poll()
    publish(new, tag)
    follower.push()
    follower.restart()
    assert follower.poll() == HELD
    follower.push()
    later = publish(old, tag)
    assert follower.poll() == ("current", later.digest)


@pytest.mark.parametrize("wrong_s", [-(10**9), 10**9])
def test_a_change_in_an_outage_is_dated_whatever_the_devices_clock(follower, tag, old, new, monkeypatch, wrong_s):
    def publish_at(model, after_s):
        with monkeypatch.context() as publisher:
            publisher.setattr(time, "time_ns", lambda: int((time.time() + after_s) * 10**9))
            return publish(model, tag)

    monkeypatch.setattr(followers, "edition_now", lambda _: None)
    clock = SimpleNamespace(time=lambda: time.time() + wrong_s, monotonic=time.monotonic)
    for module in (manual_overrides.__name__, state.__name__, "edgehaul_core.registry.client"):
        monkeypatch.setattr(f"{module}.time", clock)
    publish_at(old, -600)
    follower.poll()
    publish_at(new, -60)
    follower.push()
    if wrong_s > 0:
        follower.restart()
    assert follower.poll() == HELD
    later = publish_at(new, 60)
    assert follower.poll() == ("current", later.digest)


def test_an_upgraded_agent_takes_the_edition_that_it_refused(follower, tag, old, monkeypatch):
    published = publish(old, tag)
    with monkeypatch.context() as older:
        older.setattr("edgehaul_core.registry.artifact.CONFIG_TYPE", "not known yet")
        assert follower.poll() == ("refused", None)
    follower.restart()
    assert follower.poll() == ("current", published.digest)


def test_every_edition_raises_the_floor_against_replays(follower, tag, old, new):
    manifests = []
    for model in (old, new, old):
        latest = publish(model, tag)
        manifests.append(follower.repository.manifest())
        follower.poll()
    follower.repository.put_manifest(manifests[1])
    follower.restart()
    assert follower.poll() == ("refused", latest.digest)


def test_a_stage_that_fails_or_widens_ends_no_hold(follower, tag, old, new):
    publish(old, tag)
    follower.poll()
    follower.push()
    publish(new, tag, percent=99)
    follower.failing = True
    assert follower.poll() == ("failed", "by hand")
    follower.failing = False
    edgehaul.promote(tag, percent=0)
    assert follower.poll() == HELD
    follower.push()
    edgehaul.promote(tag)
    assert follower.poll() == HELD


def test_narrowing_a_stage_returns_to_the_stable_release_if_there_is_one(follower, tag, old, new):
    first = publish(old, tag, percent=99).digest
    follower.poll()
    edgehaul.promote(tag, percent=0)
    assert follower.poll() == ("waiting", first)
    edgehaul.promote(tag)
    staged = publish(new, tag, percent=99).digest
    assert follower.poll() == ("current", staged)
    edgehaul.promote(tag, percent=0)
    assert follower.poll() == ("current", first)


def test_other_files_hold_and_a_change_that_is_not_recorded_does_not(follower, tag, old):
    digest = publish(old, tag).digest
    follower.poll()
    with pytest.raises(StorageError), follower.followers.committing_manual_change("net"):
        raise StorageError("the disk is full")
    assert follower.poll() == ("current", digest)
    follower.serving = replace(follower.serving, files=(*follower.serving.files, File("more", "0" * 64, 1)))
    assert follower.followers.on_manual_change("net")


def test_junk_and_short_answers_condemn_no_release(follower, tag, old, monkeypatch):
    digest, repository = publish(old, tag).digest, follower.repository
    blob, offsets, short = repository.blob, [], []

    @contextmanager
    def cut(digest_hex, offset=0):
        offsets.append(offset)
        with blob(digest_hex, offset) as (resumed, pieces):
            data = b"".join(pieces)
            yield resumed, iter([data[:10] if short and short.pop(0) else data])

    with monkeypatch.context() as proxy:
        proxy.setattr(repository, "manifest", lambda: b"<html>")
        assert follower.poll() == ("refused", None)
    monkeypatch.setattr(repository, "blob", cut)
    short += [True, False, True]  # The edition, the edition, and the first file.
    assert follower.poll() == ("refused", None)
    with pytest.raises(UnreachableError, match="broke off"):
        follower.poll()
    assert follower.poll() == ("current", digest)
    assert 10 in offsets
