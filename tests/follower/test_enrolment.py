"""A device that is told what to follow by its bundle."""

import platform
import shutil
import stat
import subprocess
import sys
import tarfile

import pytest
from typer.testing import CliRunner

import edgehaul
from edgehaul.cli import app
from edgehaul.install import archives
from edgehaul_core.messages import Metrics, Network
from edgehaul_core.registry.subscription import Enrolment
from support.board import Board, deploy
from support.following import reaches
from support.machine import free_port
from support.registry import self_signed


def test_each_clone_of_an_enrolled_image_follows_from_its_first_start(home, tag, old, tmp_path, monkeypatch):
    # This interpreter has the libraries, so the bundle need not carry their wheels.
    monkeypatch.setattr(archives, "fetch_wheels", lambda plan, work: work)
    bundle, user, metrics = tmp_path / "agent.tar.gz", tmp_path / "user", f"127.0.0.1:{free_port()}"
    words = [
        "agent",
        "bundle",
        "-o",
        str(bundle),
        "--machine",
        platform.machine(),
        "--follow",
        tag,
        "--interval",
        "0.1",
    ]
    done = CliRunner().invoke(app, [*words, "--metrics-address", metrics, "--group", "line"])
    assert done.exit_code == 0, done.output
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    with tarfile.open(bundle) as archive:
        assert archive.getmember("edgehaul-agent/enrolment.json").mode == 0o600
        archive.extractall(user)
    # With no PATH, the install finds no systemd or cron to register with.
    install = [sys.executable, user / "edgehaul-agent/install.py", "--no-start"]
    subprocess.run(install, env={"HOME": str(user), "PATH": str(user)}, check=True)
    image = user / ".edgehaul/store"
    assert stat.S_IMODE((image / "enrolment.json").stat().st_mode) == 0o600

    edgehaul.publish(old, tag)
    shutil.copytree(image, home / "agents/clone")
    assert not (image / "identity.json").exists()
    with Board(home, "clone", monkeypatch) as clone:
        assert (reaches(clone, "current").address, clone.factor()) == (tag, 2)
        assert clone._client.network().metrics == Metrics(address=metrics, groups=("line",))
        assert not (clone.store / "enrolment.json").exists()

        receiver = f"http://127.0.0.1:{free_port()}/write"
        clone._client.set_network(Network(metrics=Metrics(url=receiver, authorization="Bearer s3cret")))
        assert clone._client.network().metrics == Metrics(url=receiver)


def test_a_bundle_carries_what_a_protected_receiver_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "fetch_wheels", lambda plan, work: work)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("Bearer s3cret\n")
    authority, url = self_signed(tmp_path)[0], "https://127.0.0.1/write"
    words = ["agent", "bundle", "-o", "out.tar.gz", "--metrics-url", url, "--metrics-interval", "30", "-g", "a"]
    words += ["-g", "b", "--metrics-authorization-file", "token", "--metrics-ca"]
    assert CliRunner().invoke(app, [*words, "token"]).exit_code and not (tmp_path / "out.tar.gz").exists()
    done = CliRunner().invoke(app, [*words, str(authority)])
    assert done.exit_code == 0 and "s3cret" not in done.output
    assert stat.S_IMODE((tmp_path / "out.tar.gz").stat().st_mode) == 0o600
    with tarfile.open("out.tar.gz") as archive:
        enrolment = Enrolment.from_json(archive.extractfile("edgehaul-agent/enrolment.json").read())
    assert enrolment.metrics == Metrics(None, url, "Bearer s3cret", authority.read_text().strip(), 30, None, ("a", "b"))


def test_a_damaged_enrolment_is_reported_and_stops_nothing(board):
    board.store.mkdir(parents=True)
    (board.store / "enrolment.json").write_text('{"schema": 1, "subscriptions": "s3cret"}')
    (reason,) = board.status().reasons
    assert "enrolment was not taken up" in reason and "s3cret" not in reason


@pytest.mark.parametrize(
    "words",
    [
        ("--interval", "5"),
        ("--follow", "oci://127.0.0.1/net"),
        ("--follow", "oci://127.0.0.1/net:v1", "--username", "me"),
        ("--metrics-url", "127.0.0.1"),
        ("--metrics-address", "127.0.0.1"),
        ("--group", "line"),
    ],
)
def test_bad_options_write_no_bundle(words, tmp_path):
    deploy("agent", "bundle", "-o", tmp_path / "agent.tar.gz", *words, expect=2)
    assert not (tmp_path / "agent.tar.gz").exists()
