"""Which releases may serve, with workers that are a function of the tests' choosing."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.store.log import AgentLog
from edgehaul_core.comparison import Tolerance
from edgehaul_core.errors import CancelledError, CheckFailedError, NotServingError
from edgehaul_core.manifest import CHECK_VERSION, CheckPlan, File, Manifest, Sample
from edgehaul_core.messages import Description, DeviceSettings, PushedModel
from edgehaul_core.tensor_bytes import write_npz

QUANTIZED = {"tolerance": Tolerance(min_snr_db=26), "generated": True}


class Agent:
    """Every release is to answer with its input. `compute` is what new workers answer."""

    def __init__(self, store):
        self.parts, self.compute = AgentComponents(store, AgentLog(store)), lambda x: x

    def launch(self, manifest, *_):
        ended, compute = threading.Event(), self.compute
        return SimpleNamespace(
            manifest=manifest,
            folder=self.parts.store / "blobs",
            description=Description("onnx", "net", (), (), "cpu", "cpu"),
            process=SimpleNamespace(failure=None, pid=1),
            copies=1,
            concurrency=1,
            ended=ended,
            run=lambda inputs, *_, **__: ({"x": compute(inputs["x"])}, 0),
            close=ended.set,
            padded=(),
            forget_runs=lambda _: None,
        )

    def push(self, *values, keep_going=lambda: True, settings=None, **plan):
        files = [self._stored(value) for value in values]
        samples = tuple(Sample(file.path, file.path) for file in files)
        manifest = Manifest("net", "id", files[0], "cpu", files[0].path, tuple(files), check=CheckPlan(samples, **plan))
        return self.parts.manager.activate(
            [PushedModel(manifest)], settings or DeviceSettings(), "me", keep_going
        ).release

    def answer(self):
        return self.parts.router.open_channel("net", 1, [], lambda: True, live=True).facts["version"]

    def _stored(self, value):
        write_npz(draft := self.parts.store / "draft", {"x": np.full(2, float(value))})
        file = File.of(draft, "file")
        draft.rename(self.parts.blobs.path_of(file.digest))
        return File(file.digest, file.digest, file.size_bytes)


def serving(instance, traffic, *_):
    return SimpleNamespace(
        instance=instance,
        process=instance.process,
        traffic=traffic,
        report_loss=lambda _: None,
        warnings=(),
        max_batch=1,
        open_channel=lambda *_, **__: (1, ()),
        watch=instance.ended.wait,
        description=instance.description,
        drain=lambda *_: None,
        close=instance.close,
    )


@pytest.fixture
def agent(tmp_path, monkeypatch):
    agent = Agent(tmp_path)
    monkeypatch.setattr(Launcher, "launch", staticmethod(agent.launch))
    for module in ("switch", "supervisor"):
        monkeypatch.setattr(f"edgehaul_agent.serving.{module}.ServingWorker", serving)
    yield agent
    agent.parts.manager.stop()


def test_every_sample_counts(agent):
    agent.compute = lambda x: np.minimum(x, 2)
    with pytest.raises(CheckFailedError, match="largest difference 1,"):
        agent.push(1, 3, 2)


@pytest.mark.parametrize("plan", [{}, QUANTIZED])
def test_a_release_that_has_passed_does_not_serve_again_on_a_runtime_that_computes_otherwise(agent, plan):
    assert [agent.push(value, **plan).check.status for value in (1, 2)] == ["passed", "passed"]
    agent.compute = lambda x: x / 2
    with pytest.raises(CheckFailedError):
        agent.parts.manager.rollback("net", None, lambda: True)
    assert agent.answer() == 2
    agent.parts.manager.reset()
    with pytest.raises(NotServingError, match="the check failed on the device"):
        agent.answer()


@pytest.mark.parametrize("compute", [lambda x: x * np.nan, lambda x: x[:1]])
def test_a_quantized_model_is_excused_for_noise_alone(agent, compute):
    agent.compute = compute
    with pytest.raises(CheckFailedError):
        agent.push(1, **QUANTIZED)


def test_the_rules_of_version_1_hold_only_for_its_releases(agent):
    assert agent.push("nan").check.status == "passed"
    with pytest.raises(CheckFailedError, match="all NaN"):
        agent.push("-nan", version=CHECK_VERSION)
    agent.compute = lambda x: x / 2
    with pytest.raises(CheckFailedError, match="signal-to-noise"):
        agent.push(2, waived=True, version=CHECK_VERSION, **QUANTIZED)


def test_the_device_itself_refuses_a_skipped_check_where_one_is_required(agent):
    with pytest.raises(CheckFailedError, match=r"a check is required.*blind"):
        agent.push(1, skip_reason="blind", settings=DeviceSettings(require_check=True))
    assert agent.push(1, skip_reason="blind").check.status == "skipped"


def test_the_device_itself_keeps_a_checked_release_from_an_unchecked_one(agent):
    """The host cannot know beforehand that a quantized model will miss its budget there."""
    agent.push(1)
    agent.compute = lambda x: x / 2
    with pytest.raises(CheckFailedError, match="--no-check"):
        agent.push(2, **QUANTIZED)
    assert agent.answer() == 1
    assert agent.push(2, waived=True, **QUANTIZED).check.status == "skipped"


def test_a_caller_that_leaves_as_the_check_ends_switches_nothing(agent):
    agent.push(1)
    left = threading.Event()
    agent.compute = lambda x: left.set() or x
    with pytest.raises(CancelledError):
        agent.push(2, keep_going=lambda: not left.is_set())
    assert agent.answer() == 1
