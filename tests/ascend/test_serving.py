"""A real agent on the stand-in for AscendCL, in the layout that loads only with a worker's environment."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgehaul import InvalidInputError
from edgehaul_core.errors import BackendError
from edgehaul_core.formats import read_header
from edgehaul_core.tensors import TensorSpec
from support.ascend import install_stand_in
from support.board import Board, has_ended, wait_until
from support.om_files import OUTPUT, write_om


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    return install_stand_in(tmp_path / "cann", monkeypatch, layout="split")


@pytest.fixture
def atlas(stand_in, home, monkeypatch):
    with Board(home, "atlas", monkeypatch, 'backend = "ascend"\n') as device:
        yield device


@pytest.mark.field_report("k2-fsa/sherpa-onnx#3512", "gpustack/gpustack#1101")
def test_a_real_model_serves_several_threads_and_leaks_nothing(atlas, stand_in, data):
    header = read_header(path := stand_in.learn(data / "om/nanotrack_head_310b.om"))
    atlas.push(path, name="net")
    description = atlas.describe("net")
    assert (description.inputs, description.outputs) == (header.inputs, header.outputs)
    assert "stand-in" in description.provider

    def ask(seed):
        random = np.random.default_rng(seed)
        inputs = {spec.name: random.standard_normal(spec.shape, np.float32) for spec in header.inputs}
        for given, answer in zip(inputs.values(), atlas.run("net", inputs).values(), strict=True):
            np.testing.assert_array_equal(answer, np.resize(np.maximum(given, 0), answer.shape))

    with ThreadPoolExecutor(4) as clients:
        list(clients.map(ask, range(16)))
        atlas.reset()
        list(clients.map(ask, range(4)))
    pid = atlas.agent.pid
    atlas.stop_agent()
    wait_until(lambda: has_ended(pid))
    records = stand_in.records()
    assert all((record.violations, record.leaks) == ([], 0) for record in records)
    serving = [record.calls for record in records if "aclmdlExecute" in record.calls]
    assert [(calls.count("aclrtResetDevice"), calls[-1]) for calls in serving] == [(1, "aclFinalize")] * 2


@pytest.mark.field_report("Project-HAMi/HAMi#1846", "Ascend/samples#22")
def test_only_a_device_fault_costs_the_serving_worker(atlas, stand_in, tmp_path):
    tensors = {
        "inputs": [TensorSpec("x", "float32", (None, 4))],
        "outputs": [TensorSpec(OUTPUT.name, "float32", (None, 4))],
    }
    (tmp_path / "weight").mkdir()
    (tmp_path / "weight/weight_0").write_bytes(bytes(8))
    atlas.push(write_om(tmp_path / "net.om", gears=[[1], [4]], external_weights=True, **tensors))

    def answers(batch):
        return atlas.run("net", {"x": np.ones((batch, 4), np.float32)})[OUTPUT.name].sum() == 4 * batch

    def workers():
        return [record for record in stand_in.records() if "aclmdlExecute" in record.calls]

    with pytest.raises(InvalidInputError, match=r"batch size \[1\] or \[4\]"):
        answers(2)
    stand_in.fail("aclmdlLoadFromFile", 507009)
    with pytest.raises(BackendError, match=r"507009.*task types.*still serving"):
        atlas.push(write_om(tmp_path / "newer.om"), name="net")
    assert answers(4) and len(workers()) == 1

    stand_in.fail("aclmdlExecute", 507015)
    with pytest.raises(BackendError, match=r"507015 \(an AI Core raised an exception\): EZ9999"):
        answers(1)
    stand_in.heal()
    assert (workers()[0].held, workers()[0].calls.count("aclrtResetDevice")) == (0, 1)
    wait_until(lambda: atlas.model().state == "serving" and stand_in.records()[-1].held)
    assert answers(1) and len(workers()) == 2
