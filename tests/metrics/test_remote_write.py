"""What a receiver gets, round by round."""

import os
import time

import cramjam
import pytest

from edgehaul.fleet.monitoring.prometheus.queries import RATE_WINDOW_S
from edgehaul.fleet.monitoring.prometheus.source import LOST_AFTER_S
from edgehaul_agent.metrics import encoding, remote_write
from edgehaul_agent.metrics.remote_write_client import TIMEOUT_S
from edgehaul_core.errors import ConfigError
from edgehaul_core.messages import Metrics
from edgehaul_core.metrics import settings
from edgehaul_core.metrics.families import MetricSample
from support.registry import self_signed


class Sender(remote_write.Writer):
    def __init__(self, receiver, **settings):
        super().__init__(Metrics(url=receiver.url, **settings), {"job": "edgehaul"}, self._samples)

    def _samples(self, clock_error_s):
        values = {**self.values, "clock_error_seconds": clock_error_s}
        return [MetricSample(name, {"device": "a", "empty": ""}, v) for name, v in values.items() if v is not None]

    def round(self, **values):
        self.values = values
        self.sample()
        return self.flush()


def test_an_outage_is_made_up_for_in_order_and_logged_once(receiver, caplog):
    sender = Sender(receiver)
    assert sender.round(up=0, state=1)
    receiver.statuses = [503, None, None, 500]
    assert [sender.round(up=1), sender.round(up=2), sender.round(up=3), sender.round(up=4)] == [False] * 3 + [True]
    assert receiver.values("up") == [0, 1, 2, 3, 4] and receiver.values("state") == [1, "stale"]
    assert list(receiver.points[0][0]) == ["__name__", "device", "job"]
    assert caplog.text.count("do not reach") == 1 and "SECRET" not in caplog.text


def test_a_long_outage_keeps_the_newest_rounds_and_still_ends_series(receiver, monkeypatch):
    sender = Sender(receiver)
    sender.round(state=1)
    for value in range(200):
        sender.values = {"up": value}
        sender.sample()
    sender.flush()
    assert receiver.values("up") == list(range(200 - remote_write.MAX_ROUNDS, 200))
    assert receiver.values("state") == [1, "stale"]
    monkeypatch.setattr(remote_write, "MAX_AGE_S", -1)
    assert sender.round(up=-1) and -1 not in receiver.values("up")


@pytest.mark.parametrize("status", [307, 400, 401, 429])
def test_what_is_refused_or_redirected_is_not_sent_again(receiver, caplog, status):
    sender = Sender(receiver, authorization="Bearer SECRET")
    sender.round(up=0)
    receiver.statuses = [status] * 2
    for value in (1, 2, 3):
        sender.round(up=value)
    assert receiver.values("up") == [0, 3]
    assert {call[:2] for call in receiver.calls} == {("/write?key=SECRET", "Bearer SECRET")}
    assert caplog.text.count(f"status {status}") == 1 and "SECRET" not in caplog.text


@pytest.mark.parametrize("ahead_s", [-86_400, 86_400])
def test_a_wrong_clock_is_reported_and_stamps_no_sample(receiver, caplog, ahead_s):
    receiver.ahead_s, sender = ahead_s, Sender(receiver)
    sender.round(up=1)
    sender.round(up=1)
    assert all(abs(unix_ms / 1000 - time.time() - ahead_s) < 600 for _, unix_ms, _ in receiver.points)
    assert receiver.values("clock_error_seconds") == [pytest.approx(-ahead_s, abs=600)]
    assert caplog.text.count("set the clock") == 1


@pytest.mark.parametrize(("status", "words"), [(302, ""), (400, "bad request"), (403, "timestamp"), (200, "<html>")])
def test_a_portal_does_not_set_the_clock(receiver, status, words):
    sender = Sender(receiver)
    for value in (1, 2):
        receiver.ahead_s, receiver.statuses, receiver.words = 86_400, [status] * 2, words
        sender.round(up=0)
        receiver.ahead_s, receiver.statuses = -86_400, []
        sender.round(up=value)
    assert receiver.values("up") == [1, 2]
    assert all(abs(unix_ms / 1000 - time.time() + 86_400) < 600 for _, unix_ms, _ in receiver.points)


def test_a_refused_time_sets_the_clock_and_an_answer_with_no_date_leaves_it(receiver):
    sender = Sender(receiver)
    sender.round(up=0)
    receiver.ahead_s, receiver.statuses, receiver.words = 86_400, [400], "out of bounds"
    sender.round(up=1)
    receiver.ahead_s, receiver.points = None, []
    assert sender.round(up=2) and sender.round(up=3) and receiver.values("up") == [2, 3]
    assert all(abs(unix_ms / 1000 - time.time() - 86_400) < 600 for _, unix_ms, _ in receiver.points)


def test_a_refusal_that_quotes_the_url_is_logged_without_it(receiver, caplog):
    receiver.url = receiver.url.replace("/write?key=SECRET", "/SECRET1/write?a=b&key=SECRET%2B2")
    receiver.statuses, receiver.words = [204, 404], "remote write is off"
    Sender(receiver).round(up=1)
    assert "remote write is off" in caplog.text and "SECRET" not in caplog.text


def test_the_longest_pause_fits_what_readers_allow():
    longest_s = settings.MAX_INTERVAL_S * (1 + remote_write._JITTER)
    # A back-off ends at the next round, and only an interval shorter than it has a round within it.
    backed_off_s = settings.LONGEST_BACK_OFF_S * (1 + (1 + remote_write._JITTER) / (1 - remote_write._JITTER))
    assert max(longest_s, backed_off_s) + TIMEOUT_S <= settings.LONGEST_SILENCE_S <= LOST_AFTER_S
    assert 2 * longest_s < RATE_WINDOW_S


def test_tls_needs_the_authority_and_keeps_its_connection(receivers, tmp_path, caplog):
    certificate, key = self_signed(tmp_path)
    receiver = receivers(certificate, key)
    assert not Sender(receiver, authorization="Bearer SECRET").round(up=1)
    assert "certificate verify failed" in caplog.text and not receiver.calls
    sender = Sender(receiver, authority=certificate.read_text())
    assert sender.round(up=1) and sender.round(up=2)
    assert receiver.values("up") == [1, 2] and len({peer for *_, peer in receiver.calls}) == 1
    with pytest.raises(ConfigError, match="PEM"):
        Sender(receiver, authority="nonsense")


@pytest.mark.parametrize("size_bytes", [0, 1, 200, 2**16, 2**17 + 1])
def test_without_cramjam_the_body_is_still_snappy(monkeypatch, size_bytes):
    points = {(("a", os.urandom(size_bytes).hex()),): [(1, 2)]} if size_bytes else {}
    compressed = encoding.write_request(points)
    monkeypatch.setattr(encoding, "snappy", None)
    expand = cramjam.snappy.decompress_raw
    assert bytes(expand(encoding.write_request(points))) == bytes(expand(compressed))
