"""What travels with a tuned model, and tuning on real agents."""

import json
import threading
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from edgehaul.cli.commands import push, tune
from edgehaul.common.progress import silent
from edgehaul.compiler.report import TUNING_KEY
from edgehaul.compiler.targets import TARGETS
from edgehaul.release import tuning_metadata
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.options import PushOptions
from edgehaul.release.tune_options import Budget, TuneOptions
from edgehaul.release.tuning_metadata import HardwareKind, TuningMetadata
from edgehaul.state.home import Home
from edgehaul_core.errors import CheckFailedError, CorruptModelError, InvalidInputError, VersionMismatchError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities
from support import models
from support.board import Board

KIND = HardwareKind("cpu", "runtime", "aarch64", "Neoverse", 4, ())
SLOW_FLOATS_AND_ONE_BAD_CPU = """
import time
from edgehaul_core.runtimes.ort_session import OrtSession
load, run = OrtSession.__init__, OrtSession.run

def loading(self, path, *more, **named):
    self.integers = not isinstance(path, bytes) and b"MatMulInteger" in open(path, "rb").read()
    self.saturates = self.integers and "/agents/bad/" in str(path)
    load(self, path, *more, **named)

def running(self, *arguments):
    time.sleep(0 if self.integers else 0.02)
    return {name: y.clip(-0.1, 0.1) if self.saturates else y for name, y in run(self, *arguments).items()}

OrtSession.__init__, OrtSession.run = loading, running
"""


def stamped(path, text):
    model = onnx.load(path)
    model.metadata_props.add(key=TUNING_KEY, value=text)
    onnx.save(model, path)
    return path


def bundle_of(path, offered=tuning_metadata.RUN_OPTIONS, **options):
    with ReleaseBuilder(path, PushOptions(**options), Home.from_environment()) as builder:
        capabilities = Capabilities("cpu", ("onnx",), "runtime", run_options=tuple(offered))
        return builder.build_for(ResolvedTarget(TARGETS["cpu"], capabilities), silent)


def test_a_tuned_file_brings_its_options_and_its_check_unless_the_user_or_the_device_says_otherwise(old):
    digest = tuning_metadata.write_check_file(old, [({"x": models.X}, {"y": 2 * models.X})] * 2)
    mark = TuningMetadata(
        variant="v", hardware=KIND, budget=Budget(40), check_digest=digest, min_snr_db=37.5, threads=3, fast_math=True
    )
    plain = bundle_of(stamped(old, mark.to_json())).manifest
    assert plain.options == RunOptions(threads=3, fast_math=True) and plain.compiled is None
    assert (plain.check.tolerance.min_snr_db, len(plain.check.samples), plain.check.generated) == (37.5, 2, False)

    told = bundle_of(old, run=RunOptions(threads=1, fast_math=False), tolerance=0.5).manifest
    assert (told.options, told.check.tolerance.min_snr_db) == (RunOptions(threads=1), None)
    assert bundle_of(old, offered=["threads"]).manifest.options == RunOptions(threads=3)
    assert "without --fast-math" in mark.mismatch(replace(KIND, cores=2), ["threads"])
    assert not mark.mismatch(KIND, [])

    tuning_metadata.write_check_file(old, [({"x": models.X}, {"y": models.X})])
    alone = bundle_of(old)
    assert alone.manifest.check.generated and "net.onnx.check.npz is missing" in alone.warnings[0]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"schema": 2}, VersionMismatchError),
        ({"schema": None}, CorruptModelError),
        ({"threads": 0}, CorruptModelError),
        ({"threads": "two"}, CorruptModelError),
        ({"min_snr_db": float("nan")}, CorruptModelError),
        ({"tuner_file": "x"}, VersionMismatchError),
    ],
)
def test_a_stamp_that_cannot_be_trusted_is_refused(old, change, error):
    valid = json.loads(TuningMetadata(variant="v", hardware=KIND, budget=Budget(40), check_digest="").to_json())
    with pytest.raises(error, match=r"net\.onnx"):
        tuning_metadata.read_tuning_metadata(stamped(old, json.dumps(valid | change)))


def test_int8_that_is_right_on_one_cpu_and_wrong_on_another_serves_only_on_the_first(
    board, home, monkeypatch, samples, tmp_path
):
    """As in https://github.com/microsoft/onnxruntime/issues/5849."""
    graph = "g (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, w) }"
    net = models.save(tmp_path / "net.onnx", graph, w=np.random.default_rng(0).normal(size=(32, 32)).astype("f"))
    (folder := tmp_path / "samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    flags = ["--inputs", folder, "--min-snr-db", 25, "--threads", 1, "--max-candidates", 1, "--input-shape", "x=1,32"]
    flags += ["--backend", "cpu"]

    def deploy(command, *arguments):
        return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False).stdout

    with Board(home, "bad", monkeypatch) as bad:
        board.inject("worker", SLOW_FLOATS_AND_ONE_BAD_CPU)
        shown = deploy(tune, net, "-d", "board", "-o", tuned := tmp_path / "tuned.onnx", *flags)
        assert "at least 25 dB" in shown and "3 measured accuracy, and 3 calibrated" in shown
        assert "chose dynamic" in shown and not board.models()
        with pytest.raises(InvalidInputError, match="none is left"):
            board.tune(net, tmp_path / "unwritten.onnx", TuneOptions(calibration=samples), inputs=folder)
        assert (board.push(tuned).warnings, board.history("tuned").active.manifest.options.threads) == ((), 1)
        assert board.describe("tuned").inputs[0].shape == (1, 32)
        with monkeypatch.context() as other, pytest.raises(CheckFailedError, match="needed 25 dB") as refused:
            other.setattr(DeviceContext, "hardware_kind", lambda *_: KIND)
            bad.push(tuned)
        assert "another kind of hardware" in refused.value.hint

        (own := tmp_path / "calibration.npz").write_bytes((folder / "0.npz").read_bytes())
        pushing = (push, net, "--tune", "--json", "--calibration", own, *flags)
        leases, lease, preflight, tuning = [], DeviceContext.lease, ReleaseBuilder.preflight, threading.Event()

        def leasing(context, *arguments):
            leases.append(context.name)
            tuning.set()
            return lease(context, *arguments)

        def coming_second(builder, context, *arguments):
            assert context.name == "board" or tuning.wait(60)
            return preflight(builder, context, *arguments)

        monkeypatch.setattr(DeviceContext, "lease", leasing)
        monkeypatch.setattr(ReleaseBuilder, "preflight", coming_second)
        results = {entry["device"]: entry for entry in json.loads(deploy(*pushing, "--all"))["devices"]}
        assert (results["board"]["check"], results["board"]["compiled"]["tuning"]["judged_samples"]) == ("passed", 5)
        assert "needed 25 dB" in results["bad"]["error"] and not bad.models()
        shown = deploy(*(part for part in pushing if part != "--json"), "-d", "board")
        assert "version 1 was serving already" in shown and "chose dynamic" in shown and leases == ["board"]
