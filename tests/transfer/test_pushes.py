import tempfile

import pytest

from edgehaul import UnreachableError
from edgehaul.client import flow_control
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import DamagedFileError
from edgehaul_core.transfer.messages import Receipt
from support import models

LINK = 20e6
"""Bytes a second; slow enough that compressing pays."""


def test_later_versions_cost_what_changed_even_when_the_file_is_overwritten(board, tmp_path):
    def pushed(**change):
        result = board.push(models.layered(tmp_path / "net.onnx", **change), bwlimit_bytes_per_s=LINK)
        assert result.check == "passed"
        return result.sent_bytes / (tmp_path / "net.onnx").stat().st_size

    assert 0.8 < pushed() < 0.9
    assert pushed(nudge=1e-5) < 0.6
    assert pushed(nudge=1e-5, retrained=3) < 0.14


@pytest.mark.parametrize("victim", ["agent", "host"])
def test_a_push_resumes_where_it_was_cut(board, old, tmp_path, victim):
    board.push(old)
    model = models.layered(tmp_path / "net.onnx")

    def cut(progress):
        if progress.sent_bytes > 500_000 and not cut.__dict__.get("done"):
            cut.done = True
            if victim == "host":
                raise KeyboardInterrupt
            board.kill_agent()

    with pytest.raises(UnreachableError if victim == "agent" else KeyboardInterrupt):
        board.push(model, bwlimit_bytes_per_s=LINK / 25, on_progress=cut)
    assert board.factor() == 2
    assert 0 < board.push(model, allow_breaking=True).sent_bytes < model.stat().st_size - 500_000


def test_a_file_that_shrinks_while_it_is_sent_is_named(board, tmp_path):
    model = models.layered(tmp_path / "net.onnx")

    def shrink(progress):
        if progress.step.startswith("asking"):
            model.write_bytes(b"")

    with pytest.raises(DamagedFileError, match=r"net\.onnx has shrunk"):
        board.push(model, compile=False, on_progress=shrink)


class Clock:
    now = 100.0

    def monotonic(self):
        return self.now


@pytest.mark.parametrize(
    ("link", "encoding", "decoding", "outruns"),
    [(12e6, 900e6, 100e6, False), (1e9, 900e6, 1e10, True), (110e6, 900e6, 100e6, True)],
)
def test_compressing_stops_where_the_link_outruns_either_side(monkeypatch, link, encoding, decoding, outruns):
    monkeypatch.setattr(flow_control, "time", clock := Clock())
    gauge = flow_control.FlowControl()
    for tick in range(10):
        clock.now += 0.1
        gauge.acknowledge(Receipt(int(link * tick / 10), 0, 1 / decoding))
    assert gauge.outruns(1 / encoding) == outruns


def test_parts_wait_for_the_limit(monkeypatch):
    monkeypatch.setattr(flow_control, "time", clock := Clock())
    gauge = flow_control.FlowControl(bwlimit_bytes_per_s=100_000)

    def wait_for(condition, timeout=0):
        clock.now += max(timeout, 0)

    monkeypatch.setattr(gauge._changed, "wait_for", wait_for)
    while gauge.sent_bytes < 1_000_000:
        gauge.admit(gauge.part_bytes())
    assert clock.now - 100 == pytest.approx(10, abs=0.1)


def test_the_scratch_folder_of_a_killed_host_goes_with_the_next_push(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (dead := tmp_path / "edgehaul-work-dead").mkdir()
    (dead / "main.onnx").touch()
    with scratch_folder() as alive:
        (alive / "main.onnx").touch()
        with scratch_folder():
            assert (dead.exists(), alive.exists()) == (False, True)
