import io
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from rich.cells import cell_len
from rich.console import Console

from edgehaul.cli import terminal
from edgehaul.cli.views import watching
from edgehaul.cli.views.status import fleet_lines
from support.snapshots import TRAFFIC, lost, model, seen

FLEET = [
    seen("line-a-01", [model("detector", 12, traffic=TRAFFIC), model("ocr", state="failed")]),
    seen("line-a-02", reasons=["cpu is at 91 °C \x1b[2J[bold]"], temperature=91),
    lost("line-a-03", [model("detector", 11)]),
    replace(seen("npu", [model(simulated=True)]), backend="ascend-sim"),
]


def shown(snapshots, width):
    lines = [line.plain for line in fleet_lines(snapshots, width)]
    assert max(map(cell_len, lines)) <= width
    return [" ".join(line.split()) for line in lines]


def test_at_80_columns_everything_is_there_worst_first():
    assert shown(FLEET, 80)[1:] == [
        "DEVICE STATE °C LOAD MEM DISK MODEL /S MS /MIN",
        "line-a-03 unreachable 50 80% 850M 23G detector v11 - - -",
        "! its figures are 42 s old; no answer",
        "NVIDIA Jetson Orin Nano",
        "line-a-02 degraded 91 80% 850M 23G - - - -",
        r"! cpu is at 91 °C \x1b[2J[bold]",
        "NVIDIA Jetson Orin Nano",
        "line-a-01 healthy 50 80% 850M 23G detector v12 12 48 2",
        "ocr v1 failed - - -",
        "NVIDIA Jetson Orin Nano",
        "npu (sim) healthy 50 80% 850M 23G net v1 - - -",
        "simulated, NVIDIA Jetson Orin Nano",
    ]


def test_more_width_gives_more_columns_and_one_line_for_each_model():
    lines = shown(FLEET, 200)
    assert len(lines) == 7 and lines[2].endswith("42 s old; no answer")
    assert lines[4] == "line-a-01 healthy NVIDIA Jetson Orin Nano 50 80% 850M 23G detector v12 12 4.1 48 2"


def test_long_names_fold_and_a_late_poll_shows_its_age():
    text = "".join(shown([seen("装" * 40, [model("x" * 60)], age_s=300)], 80))
    assert (text.count("装"), text.count("x")) == (40, 60) and "5 min old" in text


def watch_twice(as_json=False):
    rounds = [FLEET, FLEET]

    def snapshots():
        if not rounds:
            raise KeyboardInterrupt
        return rounds.pop()

    with pytest.raises(KeyboardInterrupt):
        watching.watch(SimpleNamespace(interval_s=0, snapshots=snapshots, warning=None), as_json)


def test_watching_in_json_is_one_line_for_each_round(capsys):
    watch_twice(as_json=True)
    _, second = map(json.loads, capsys.readouterr().out.splitlines())
    dead = second["devices"][2]
    assert (dead["device"], dead["ok"], dead["age_s"], dead["models"]) == ("line-a-03", False, 42, [])


@pytest.mark.parametrize("live", [False, True])
def test_watching_redraws_a_terminal_and_appends_to_a_pipe(monkeypatch, live):
    console = Console(file=io.StringIO(), width=80, height=8, force_terminal=live, force_interactive=live, _environ={})
    monkeypatch.setattr(terminal, "out", console)
    watch_twice()
    text = console.file.getvalue()
    assert text.count("4 devices: 1 unreachable, 1 degraded, 2 healthy") >= 2
    assert ("\x1b" in text, "7 more lines" in text, "npu (sim)" in text) == (live, live, not live)
