import math

import pytest
from typer.testing import CliRunner

import edgehaul
from edgehaul.cli import app
from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer.bandwidth import parse_rate
from edgehaul.performance.tuning import trials
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.measurement import TimingPlan
from support.models import X

KIB, MIB = 2**10, 2**20
RATES = {"500K": 500 * KIB, "2M": 2 * MIB, "1.5m": 1.5 * MIB, "2MB": 2e6, "10Mbit": 1.25e6, " 1 ": KIB}


@pytest.mark.parametrize(("text", "rate"), [*RATES.items(), (" 2 miB / S ", 2 * MIB), (".5GBIT", 62.5e6)])
def test_a_rate_is_read_as_rsync_does(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["", "fast", "-2M", "0", "0.9", "8kbit", "nan", "inf", "2MM", "1,5M", "9" * 400])
def test_a_bad_rate_is_refused(text):
    with pytest.raises(UsageError, match="--bwlimit"):
        parse_rate(text)


@pytest.mark.parametrize("rate", [0, 1023, -1, math.nan, math.inf, "2M"])
def test_the_api_refuses_a_bad_limit(rate):
    with pytest.raises(UsageError, match="bwlimit"):
        PushOptions(bwlimit_bytes_per_s=rate)


def test_the_limit_is_no_part_of_the_identity(old):
    home = Home.from_environment()
    with (
        ReleaseBuilder(old, PushOptions(), home) as free,
        ReleaseBuilder(old, PushOptions(bwlimit_bytes_per_s=KIB), home) as limited,
    ):
        assert free.identity() == limited.identity()


def test_every_way_to_push_hands_the_limit_to_its_release(home, old, monkeypatch):
    limits = []

    def note_and_stop(builder):
        limits.append(builder.options.bwlimit_bytes_per_s)
        raise SystemExit

    monkeypatch.setattr(ReleaseBuilder, "__enter__", note_and_stop)
    fleet = old.with_name("fleet.toml")
    fleet.write_text('[[model]]\nfile = "net.onnx"\ndevices = "local"\nbwlimit = 3')
    for words in (
        ["push", old, "-d", "local", "--bwlimit", "1"],
        ["push", old, "-d", "local", "--canary", "1", "--bwlimit", "2k"],
        ["apply", fleet],
        ["apply", fleet, "--bwlimit", "4K"],
    ):
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    with edgehaul.connect("local") as device:
        with pytest.raises(SystemExit):
            device.push(old, bwlimit_bytes_per_s=5 * KIB)
        with pytest.raises(SystemExit):
            edgehaul.roll_out([device], old, bwlimit_bytes_per_s=6 * KIB)
    assert limits == [count * KIB for count in range(1, 7)]


def test_the_tuners_candidates_travel_within_the_limit(board, old, monkeypatch):
    limits, staged = [], AgentClient.staged

    def note(client, upload, *more):
        limits.append(upload.bwlimit_bytes_per_s)
        return staged(client, upload, *more)

    monkeypatch.setattr(AgentClient, "staged", note)
    monkeypatch.setattr(trials, "_QUICK", TimingPlan(runs=1))
    monkeypatch.setattr(trials, "_THOROUGH", TimingPlan(runs=1))
    tune = edgehaul.TuneOptions(max_candidates=1)
    board.push(old, tune=tune, threads=1, inputs=[{"x": X}] * 4, bwlimit_bytes_per_s=MIB)
    assert len(limits) > 2 and set(limits) == {MIB}
