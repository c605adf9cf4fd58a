"""From a device's file to its agent."""

import socket
import stat
import sys
from dataclasses import replace

import pytest

import edgehaul
from edgehaul.state.inventory.device_file import read_device_file
from edgehaul.state.inventory.metrics_keys import metrics_for
from edgehaul_agent.metrics.exporters import Exports
from edgehaul_core import http_client
from edgehaul_core.errors import ConfigError, UsageError
from edgehaul_core.messages import Metrics
from support.board import Board, wait_until
from support.prometheus import free_address

URL = 'metrics_url = "https://h/write"\n'


def config_of(folder, text):
    (folder / "a.toml").write_text(text)
    return read_device_file("a", folder / "a.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('metrics_address = "0.0.0.0"', "host:port"),
        ('metrics_url = "https://me:SECRET@h/write"', "password"),
        ('metrics_url = "ftp://h/SECRET"', "cannot be used"),
        (URL + 'metrics_authorization = "Bearer SECRET"', "metrics_authorization_file"),
        (URL + "metrics_interval_s = 240", "120"),
        (URL + 'address = "h:7443"', "SSH target"),
        ('metrics_url = "http://h/write"\nmetrics_authorization_file = "token"', "plain text"),
        ('metrics_ca = "ca.pem"', "need a `metrics_url`"),
        ('metrics = "no"', "true or false"),
    ],
)
def test_a_mistake_is_named_without_its_secret(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        config_of(tmp_path, text)
    assert "SECRET" not in str(refusal.value)


def test_only_a_file_that_speaks_of_metrics_changes_them(tmp_path):
    enrolled = Metrics(url="https://enrolled/write")
    assert metrics_for(config_of(tmp_path, 'groups = ["line"]'), enrolled) == enrolled
    assert metrics_for(config_of(tmp_path, URL + "metrics = false"), enrolled) is None
    config = config_of(tmp_path, URL + 'metrics_authorization_file = "token"')
    with pytest.raises(ConfigError, match="token cannot be read"):
        metrics_for(config)
    (tmp_path / "token").write_text("Bearer SECRET\nX-More: 1")
    with pytest.raises(UsageError, match="one line"):
        metrics_for(config)


def test_an_agent_keeps_its_settings_and_its_secret(home, monkeypatch, receiver, caplog):
    def connect(text):
        (home / "devices/a.toml").write_text(text)
        with edgehaul.connect("a") as device:
            assert not any("port" in reason or "metrics" in reason for reason in device.status().reasons)
            return device._client.network().metrics

    def next_authorization():
        receiver.calls.clear()
        return wait_until(lambda: receiver.calls[1:])[-1][1]

    address = free_address()
    host, port = address.split(":")
    (home / "devices/token").write_text("Bearer SECRET\n")
    keys = f'metrics_address = "{address}"\nmetrics_url = "{receiver.url}"\nmetrics_interval_s = 1\n'
    with Board(home, "a", monkeypatch) as board:
        shown = connect(keys + 'metrics_authorization_file = "token"')
        assert (shown.url, shown.device, shown.authorization) == (receiver.url, "a", None)
        assert {stat.S_IMODE(path.stat().st_mode) for path in board.store.glob("identity.json*")} == {0o600}

        board._client.set_network(board._client.network())  # As the renewal of a certificate does.
        board.stop_agent()
        with socket.create_server((host, int(port))) as rival:
            assert connect("") == shown and next_authorization() == "Bearer SECRET"
            assert board.log_text().count("cannot listen") == 1 and "SECRET" not in board.log_text()
            rival.close()
        board._client.set_network(replace(board._client.network(), metrics=replace(shown, url=f"{shown.url}2")))
        assert next_authorization() is None

        with socket.create_server((host, 0)) as rival:
            assert connect(f'metrics_address = "{host}:{rival.getsockname()[1]}"').address == address
        assert "keeps its metrics as they were" in caplog.text
        socket.create_connection((host, port)).close()
        assert connect("metrics = false") is None
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((host, port))


@pytest.mark.parametrize("requests_is", ["missing", "too old"])
def test_remote_write_without_requests_is_refused_with_the_fix(monkeypatch, receiver, caplog, requests_is):
    for name in ("remote_write", "remote_write_client"):
        monkeypatch.delitem(sys.modules, f"edgehaul_agent.metrics.{name}", raising=False)
    if requests_is == "missing":
        monkeypatch.delitem(sys.modules, http_client.__name__)
        monkeypatch.setitem(sys.modules, "requests", None)
    else:
        monkeypatch.setattr(http_client, "REQUESTS_IS_TOO_OLD", True)
    exports = Exports("id", lambda: None)
    with pytest.raises(ConfigError, match=r"needs the requests package.*deploy agent install"):
        exports.apply(Metrics(url=receiver.url))
    exports.restore(Metrics(url=receiver.url))
    assert exports.failing and "deploy agent install" in caplog.text
