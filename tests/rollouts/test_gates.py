import itertools

import pytest

from edgehaul.common.progress import silent
from edgehaul.fleet.rollouts.gates import FIRST_LOOK_ROUNDS, soak, until_clear
from edgehaul_core.measurement import Batch
from edgehaul_core.messages import Health, ModelStatus, Traffic


def rounds(ratios):
    for number, ratio in enumerate(ratios):
        yield Batch(0, number, (0,), (1_000_000,))
        yield Batch(1, number, (0,), (round(ratio * 1_000_000),))


@pytest.mark.parametrize("ratio", [1.0, 1.5])
def test_a_clear_result_ends_the_timing_at_the_first_look(ratio):
    latency = until_clear(rounds(itertools.repeat(ratio)), 1.1, True)
    assert (latency.rounds, latency.new_ms, latency.ratio) == (FIRST_LOOK_ROUNDS, ratio, pytest.approx(ratio))


def test_timing_goes_on_while_the_interval_spans_the_limit():
    noisy = [0.8, 1.4] * (FIRST_LOOK_ROUNDS // 2)
    latency = until_clear(rounds(itertools.chain(noisy, itertools.repeat(1.0))), 1.1, True)
    assert latency.rounds > FIRST_LOOK_ROUNDS and latency.high <= 1.1
    undecided = until_clear(rounds(noisy), 1.1, True)
    assert undecided.low < 1.1 < undecided.high


def test_a_soak_blames_the_release_only_for_what_is_new_and_its_own():
    def seen(seconds, traffic, *reasons):
        model = ModelStatus("net", 2, "", "serving", "cpu", "", False, "passed", traffic=traffic)
        return soak(lambda: Health("", reasons, (model,)), ["net"], seconds, ["only 90.0 MB of disk is free"], silent)

    calm = seen(0, Traffic(9, failures=2, rejections=2), "only 800 kB of disk is free")
    assert (calm.requests, calm.failures, calm.faults) == (9, 0, ())
    assert seen(3600, Traffic(9, failures=3, rejections=2)).failures == 1
    assert seen(3600, Traffic(), "it is too hot").faults == ("it is too hot",)
