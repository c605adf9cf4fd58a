"""The search, against a device whose speeds are made up and whose accuracy is this host's."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx
import pytest

from edgehaul.check import load_on_host, make_reference
from edgehaul.common.progress import silent
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.targets import TARGETS, X86
from edgehaul.performance.tuning import report
from edgehaul.performance.tuning.accuracy import check_snr_db, miss, summarize, weak_check
from edgehaul.performance.tuning.backends import BackendOffer
from edgehaul.performance.tuning.report import Accuracy, Speed
from edgehaul.performance.tuning.scoreboard import Scoreboard
from edgehaul.performance.tuning.search import VariantSearch
from edgehaul.performance.tuning.tuner import held_to_parts
from edgehaul.performance.tuning.variants import TuningVariant, VariantBuilder
from edgehaul.release.tune_options import Budget, TuneOptions
from edgehaul_core.comparison import OutputComparison
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.errors import CheckFailedError, TimedOutError, UsageError, WorkerCrashedError
from edgehaul_core.measurement import SampleResult
from support import models


def by_integer_layers(variant):
    nodes = onnx.load(variant.files[-1]).graph.node
    return 1 + sum(node.op_type == "MatMulInteger" for node in nodes) / 2


@dataclass
class FakeDevice:
    reference: object
    speed_up: object = by_integer_layers
    confirmed: object = None
    distort: object = lambda variant, output: output
    now_s: float = field(default=0.0, init=False)

    def set_baseline(self, variant):
        self.baseline = variant

    def measure(self, variant):
        self.now_s += 10
        session = load_on_host(variant.files[-1], optimize=True)
        answers = [{"y": self.distort(variant, session.run(sample)["y"])} for sample in self.reference.inputs]
        judge, cases = (
            Judge(self.reference.tolerance),
            zip(answers, self.reference.expected, self.reference.bounds, strict=True),
        )
        return [SampleResult(judge.add(*case)) for case in cases], self._speed(self.speed_up(variant)), None

    def confirm(self, variant):
        return self._speed((self.confirmed or self.speed_up)(variant))

    def _speed(self, ratio):
        return Speed(1 / ratio, ratio, ratio - 0.1, ratio + 0.1)


@pytest.fixture
def search(chain, samples, tmp_path):
    def run(
        options,
        *,
        model=chain,
        samples=samples,
        features=(),
        switches=(),
        threads=(),
        backends=("cpu",),
        refusal=lambda _: "",
        **behaviour,
    ):
        reference = make_reference(model, inputs=samples)
        device = FakeDevice(held_to_parts(reference, options.budget), **behaviour)
        goal = CompileConfig(target=replace(TARGETS["cpu"], machine=X86, cpu_features=features))
        variant_builder = VariantBuilder(OnnxModel.read(model, {}), goal, reference, samples.__iter__, tmp_path)
        board = Scoreboard(device, options, range(len(samples)), (), refusal, silent, lambda: device.now_s)
        offers = [
            BackendOffer(
                replace(TARGETS[backend], machine=X86, cpu_features=features),
                partial(TuningVariant, backend if number else report.ORIGINAL, (model,), backend=backend),
                switches,
                [{"threads": count} for count in threads],
            )
            for number, backend in enumerate(backends)
        ]
        return VariantSearch(board, variant_builder).run(offers).row, board

    return run


def test_a_variant_that_a_push_would_refuse_does_not_win(search):
    chosen, board = search(
        TuneOptions(min_snr_db=28), refusal=lambda trial: "output 'y'" * (trial.variant.kept_in_float == ("c",))
    )
    refused = [trial.row for trial in board.tried if trial.row.detail == "a push would refuse its output 'y'"]
    assert {row.verdict for row in refused} == {report.OVER_BUDGET}
    assert len(chosen.kept_in_float) > 1 and 1 < chosen.speed.speed_up < 3


def test_only_the_sensitive_layer_stays_in_float(search):
    chosen, board = search(TuneOptions(min_snr_db=28))
    assert chosen.kept_in_float == ("c",) and chosen.accuracy.snr_db >= 28 and chosen.speed.speed_up == 3
    verdicts = [trial.row.verdict for trial in board.tried]
    assert verdicts[:2] == [report.BEATEN, report.OVER_BUDGET] and verdicts.count(report.CHOSEN) == 1
    assert len(verdicts) < 2**4


@pytest.mark.parametrize(
    "behaviour",
    [
        {"speed_up": lambda variant: 1.02},
        {"speed_up": lambda variant: 1.08},
        {"confirmed": lambda variant: 1.0},
        {"distort": lambda variant, output: output * np.nan if variant.lossy else output},
    ],
    ids=["a small gain", "a gain within the noise", "a gain that does not repeat", "NaN"],
)
def test_the_original_is_kept_unless_something_right_clearly_beats_it(search, behaviour):
    assert search(TuneOptions(min_snr_db=28), **behaviour)[0].name == report.ORIGINAL


def test_a_gain_that_noise_hid_counts_once_a_longer_timing_shows_it(search):
    chosen, _ = search(TuneOptions(min_snr_db=28), speed_up=lambda variant: 1.08, confirmed=lambda variant: 1.5)
    assert chosen.name != report.ORIGINAL and chosen.speed.speed_up == 1.5


def test_weights_that_saturate_on_the_device_give_way_to_narrower_ones(search):
    def saturating(variant, output):
        return output.clip(-0.1, 0.1) if variant.lossy and "7-bit" not in variant.name else output

    chosen, board = search(TuneOptions(min_snr_db=28), features=("avx_vnni",), distort=saturating)
    assert "7-bit" not in board.tried[1].row.name and "7-bit" in chosen.name


def test_each_kind_of_variant_is_tried_and_one_that_crashes_is_only_reported(search, tmp_path):
    random = np.random.default_rng(0)
    weights = {"k": random.normal(size=(4, 1, 3, 3)), "w": random.normal(size=(16, 8))}
    graph = "g (float[1, 1, 4, 4] x) => (float[1, 8] y) { c = Conv(x, k)  f = Flatten(c)  y = MatMul(f, w) }"
    model = models.save(tmp_path / "cnn.onnx", graph, **{name: w.astype(np.float32) for name, w in weights.items()})

    def speed_up(variant):
        if "s8s8" in variant.name:
            raise WorkerCrashedError("SIGILL")
        return 1 + ("Conv only" in variant.name) + bool(variant.run.fast_math) / 2 + (variant.run.threads == 2)

    pictures = [{"x": random.random((1, 1, 4, 4), np.float32)} for _ in range(2)]
    chosen, board = search(
        TuneOptions(min_snr_db=20),
        model=model,
        samples=pictures,
        switches=["fast_math"],
        threads=[1, 2],
        speed_up=speed_up,
    )
    assert "Conv only" in chosen.name and (chosen.fast_math, chosen.threads) == (True, 2)
    for word in ("static", "dynamic", "per tensor", "MatMul only"):
        assert any(word in trial.row.name and trial.row.speed for trial in board.tried), word
    assert [trial.row.detail for trial in board.tried if trial.row.verdict == report.FAILED] == ["SIGILL"]


def test_back_ends_go_first_in_float_and_the_fastest_gets_the_first_int8(search):
    def speed_up(variant):
        if variant.backend == "cuda":
            raise TimedOutError("it hung")
        return {"cpu": 1, "openvino": 1.5, "opencl": 0.1}[variant.backend] * (2 if variant.method == "static" else 1)

    chosen, board = search(
        TuneOptions(min_snr_db=28), backends=("cpu", "cuda", "opencl", "openvino"), speed_up=speed_up
    )
    rows = [trial.row for trial in board.tried]
    assert [row.name for row in rows[:4]] == ["original", "cuda", "opencl", "openvino"] and rows[
        4
    ].backend == "openvino"
    assert (chosen.backend, chosen.speed.speed_up) == ("openvino", 3) and "c" in chosen.kept_in_float
    assert {row.backend for row in rows[4:]} == {"cpu", "openvino"}
    assert [row.detail for row in rows[:2]] == ["takes 3.00 times as long", "it hung"]
    assert all(row.detail for row in rows if row is not chosen)


def test_a_budget_that_int8_cannot_meet_spends_no_time_on_it(search):
    _, board = search(
        TuneOptions(min_snr_db=90), backends=("cpu", "cuda"), switches=["fast_math"], speed_up=lambda _: 1
    )
    assert [trial.row.name for trial in board.tried if "in float" not in trial.row.name] == [
        "original",
        "cuda",
        "cuda, float16",
        "cuda, --fast-math",
    ]


def test_a_lossy_variant_must_clearly_beat_an_exact_one(search):
    def speed_up(variant):
        return {"original": 1, "openvino": 2}.get(variant.name, 2.02)

    assert search(TuneOptions(min_snr_db=10), backends=("cpu", "openvino"), speed_up=speed_up)[0].name == "openvino"


def test_the_time_limit_ends_the_search_and_says_so(search):
    chosen, board = search(TuneOptions(min_snr_db=28, time_limit_s=20))
    assert (chosen.name, len(board.tried)) == (report.ORIGINAL, 2) and "time limit" in board.warnings[0]


def test_a_device_that_gets_the_original_wrong_is_an_error(search):
    with pytest.raises(CheckFailedError, match="the original itself"):
        search(TuneOptions(), distort=lambda variant, output: output * 1.1)


def result(label=True, **snr_db):
    floats = (OutputComparison(name, True, "", 0, figure, 1 - 1 / figure) for name, figure in snr_db.items())
    return SampleResult((*floats, OutputComparison("label", label, "differs")), dict.fromkeys(snr_db, 1.0))


def test_the_budget_holds_for_the_worst_output_averaged_over_the_samples():
    results = [result(a=60, b=20), result(a=25, b=40), result(a=300, b=300)]
    accuracy = summarize(results, {"label"}, Budget(30))
    assert accuracy.snr_db == 30 and not miss(accuracy, Budget(30))
    assert "needed 31" in miss(accuracy, Budget(31)) and "cosine" in miss(accuracy, Budget(30, 0.99))
    assert miss(Accuracy(36.7446), Budget(40)) == "signal-to-noise ratio 36.7 dB, needed 40 dB"
    assert miss(Accuracy(39.97), Budget(40)) == "signal-to-noise ratio 39.97 dB, needed 40 dB"
    assert (check_snr_db(results, Budget(30)), check_snr_db(results, Budget(10))) == (19, 10)


@pytest.mark.parametrize(("budget", "holds"), [(Budget(10), 0), (Budget(min_top1=0.5), 1), (Budget(min_top1=0.6), 0)])
def test_labels_may_differ_only_as_top1_allows(budget, holds):
    assert holds == (not miss(summarize([result(a=50), result(False, a=50)], {"label"}, budget), budget))


@pytest.mark.parametrize(
    "wrong", [{"min_cosine": 1.5}, {"min_top1": 0}, {"min_snr_db": np.nan}, {"time_limit_s": 0}, {"max_candidates": 0}]
)
def test_a_senseless_option_is_refused(wrong):
    with pytest.raises(UsageError):
        TuneOptions(**wrong)


def test_a_cosine_that_leaves_the_check_toothless_earns_a_warning():
    scaled = [SampleResult((OutputComparison("y", True, "", 0, 1.7, 0.99),), {})]
    assert "only to 0.7 dB" in weak_check(check_snr_db(scaled, Budget(min_cosine=0.95)))[0]
    assert not weak_check(10) and not weak_check(None)


def test_neither_an_odd_sample_nor_an_output_without_classes_escapes_judgement():
    def result(**figures):
        return SampleResult(tuple(OutputComparison(name, True, "", 0, db, 1) for name, db in figures.items()), {"y": 1})

    assert check_snr_db([*[result(y=60)] * 3, result(y=-300)], Budget(40)) == 40
    for figures, fault in (({"y": 30, "score": 50}, ""), ({"y": 30, "score": -6}, "'score'"), ({"y": 3}, "'y'")):
        found = summarize([result(**figures)], (), Budget(min_top1=0.99)).fault
        assert fault in found and bool(found) == bool(fault)
