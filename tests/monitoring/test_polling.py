import threading

import pytest

from edgehaul import Device
from edgehaul.client.prompts import Prompts
from edgehaul.fleet.monitoring.monitor import Monitor
from edgehaul.fleet.monitoring.polling import PollingSource
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import AccessDeniedError, ConfigError, NotFoundError, UsageError
from support.board import wait_until
from support.snapshots import lost, seen


def monitoring(home, interval_s=0.02, on_snapshot=None, **options):
    source = PollingSource(Home.from_environment(), lambda: Inventory(home / "devices").names(), **options)
    return Monitor(source, interval_s=interval_s, on_snapshot=on_snapshot)


def test_a_real_fleet_is_followed_as_its_agents_and_files_change(home, board):
    board.status()
    (home / "devices/idle.toml").write_text('groups = ["line"]')
    with monitoring(home) as monitor:
        assert monitor.wait_for_first_round()
        idle, running = monitor.snapshots()
        assert (idle.name, idle.state, idle.groups, idle.last_good) == ("idle", "unreachable", ("line",), None)
        assert running.answer.agent.pid == board.agent.pid and not (home / "agents/idle").exists()
        assert monitor.source.device("BOARD").models() == []

        board.kill_agent()
        wait_until(lambda: monitor.snapshot("board").state == "unreachable")
        assert monitor.snapshot("board").last_good.agent == running.answer.agent and monitor.snapshot("board").age_s > 0
        board.status()
        wait_until(lambda: monitor.snapshot("board").answer)

        (home / "devices/idle.toml").unlink()
        (home / "devices/new.toml").write_text("nonsense")
        wait_until(lambda: {s.name: s.state for s in monitor.snapshots()} == {"new": "unreachable", "board": "healthy"})
        assert "new.toml" in monitor.snapshot("new").status.reasons[0]
        with pytest.raises(ConfigError):
            monitor.source.device("new")
        with pytest.raises(NotFoundError):
            monitor.snapshot("idle")
    wait_until(lambda: not {"board", "idle", "new"} & {thread.name for thread in threading.enumerate()})


def test_a_hundred_hanging_devices_and_a_failing_listener_delay_no_other(home, monkeypatch):
    for name in ("well", *(f"hung-{number}" for number in range(100))):
        (home / f"devices/{name}.toml").touch()
    released, asked = threading.Event(), []

    def status(device):
        asked.append(device.name)
        if device.name != "well":
            released.wait()
        return seen().status

    monkeypatch.setattr(Device, "status", status)
    with monitoring(home, on_snapshot=lambda _: 1 / 0) as monitor:
        wait_until(lambda: asked.count("well") > 4 and len(set(asked)) == 101)
        assert len(asked) - asked.count("well") == 100 and not monitor.wait_for_first_round(0)
        assert [s.state for s in monitor.snapshots()] == ["waiting"] * 100 + ["healthy"]
        released.set()


def test_a_person_is_asked_in_the_first_round_only_and_a_refused_password_is_dropped(home, monkeypatch):
    (home / "devices/a.toml").touch()
    questions, answers = [], []

    class Person(Prompts):
        def secret(self, question):
            questions.append(question)
            return "word"

    def status(device):
        answers.append(device._connector._prompts.secret("password"))
        if len(answers) > 1:
            raise AccessDeniedError("refused")
        return seen().status

    monkeypatch.setattr(Device, "status", status)
    with monitoring(home, prompts=Person()) as monitor:
        wait_until(lambda: len(answers) > 2)
        assert monitor.snapshot("a").status.reasons == ("refused",)
    assert (questions, answers[:3]) == (["password"], ["word", "word", None])


def test_a_connection_that_ended_is_made_anew_before_the_device_counts_as_lost(home, monkeypatch):
    (home / "devices/a.toml").touch()
    statuses, states = iter([seen().status, lost().status]), []
    monkeypatch.setattr(Device, "status", lambda _: next(statuses, seen().status))
    monkeypatch.setattr("edgehaul.fleet.monitoring.polling._QUICK_FAILURE_S", 60)
    with monitoring(home, on_snapshot=lambda snapshot: states.append(snapshot.state)):
        wait_until(lambda: len(states) > 2)
    assert set(states) == {"healthy"}


@pytest.mark.parametrize("interval_s", [0, float("nan"), float("inf")])
def test_an_interval_must_be_a_span_of_time(home, interval_s):
    with pytest.raises(UsageError, match="interval"):
        monitoring(home, interval_s)
