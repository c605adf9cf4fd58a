"""Results as a terminal of 80 columns shows them."""

from pathlib import Path

import numpy as np
import pytest

from edgehaul import ImageOptions, Outputs
from edgehaul.cli import terminal
from edgehaul.cli.views import devices, headers, outputs, tuning
from edgehaul.performance.tuning.report import CHOSEN, ORIGINAL, OVER_BUDGET, Accuracy, Candidate, Speed, Tuning
from edgehaul.state.inventory import DeviceConfig
from edgehaul_core.messages import Description
from edgehaul_core.tensors import TensorSpec

NAME = "/cls_logits/cls_logits.0/Conv:0:output1"


@pytest.fixture
def lines(monkeypatch, capsys):
    monkeypatch.setattr(terminal.out, "width", 80)
    return lambda: capsys.readouterr().out.splitlines()


def tuned(*others):
    first = Candidate(name=ORIGINAL, verdict=CHOSEN, size_bytes=1, speed=Speed(12345.6))
    facts = dict.fromkeys(("judged_samples", "calibration_samples", "elapsed_s"), 2)
    words = dict.fromkeys(("tuned_on", "hardware", "budget"), "pi")
    return Tuning(**facts, **words, default_budget=False, chosen=first, candidates=(first, *others))


def test_a_long_tensor_name_stays_whole(lines):
    spec = TensorSpec(NAME, "float32", (1, 96, 16, 16), "NCHW", 98304)
    headers.show_description("sim", Description("om", "head", (), (spec,), backend="ascend", provider="NPU"))
    assert lines()[-2:] == [f"output: {NAME}", "  float32  [1, 96, 16, 16]  NCHW    98304"]


def test_a_candidate_keeps_its_name_its_verdict_and_its_figures_whole(lines):
    name, figures = "static uint8 activations, 7-bit weights", {"speed": Speed(0.5, 1.5, 1.4, 1.6), "size_bytes": 1000}
    other = Candidate(name=name, verdict=OVER_BUDGET, detail="cosine 0.9", accuracy=Accuracy(20, 0.9, 1), **figures)
    tuning.show_tuning("pi", tuned(other))
    shown = lines()
    assert max(map(len, shown)) <= 80 and f"{name}: over budget: cosine 0.9" in shown
    assert "12346 ms" in shown[shown.index("original: chosen") + 1] and "clearly faster" in shown[-1]


def test_a_search_that_tried_nothing_does_not_claim_that_nothing_is_faster(lines):
    tuning.show_choice(tuned())
    assert lines() == ["  kept the original: no other candidate was tried"]


@pytest.mark.parametrize(
    ("suffix", "images", "reminded"),
    [(".JPG", ImageOptions(), True), (".jpg", ImageOptions(bgr=True), False), (".npy", ImageOptions(), False)],
)
def test_answers_name_their_files_and_say_when_pictures_were_not_normalized(lines, suffix, images, reminded):
    answer = Outputs(y=np.ones(1))
    answer.version, answer.simulated = 1, False
    outputs.show(
        "pi", outputs.RunResult("net", [answer] * 2, [Path(f"cat{suffix}"), Path(f"dog{suffix}")], images, None)
    )
    shown = lines()
    assert shown[-1].startswith(f"1 dog{suffix}  y") and ("--mean" in shown[1]) == reminded


def test_the_list_of_devices_tells_simulated_chips_apart(lines):
    devices.show_configs([("sim", DeviceConfig("sim", backend="ascend-sim", soc="Ascend310B4"))])
    assert "ascend-sim (Ascend310B4)" in lines()[1]
