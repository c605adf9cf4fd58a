import locale

import numpy as np
import onnxruntime
import pytest

from edgehaul import UnsupportedModelError
from edgehaul.samples import PLAIN_IMAGES, generated_samples
from edgehaul.tools.run_samples import run_samples

REFUSED = {"superres_espcn": "IR version 1 and names no opset", "superres_custom_ops": "custom operator library"}
SPEECH = {"input": np.sin(np.arange(512.0))[None], "state": np.zeros((2, 1, 128)), "sr": np.array(16000)}


def has_us_locale():
    before = locale.setlocale(locale.LC_COLLATE)
    try:
        return bool(locale.setlocale(locale.LC_COLLATE, "en_US.UTF-8"))
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_COLLATE, before)


def test_every_onnx_model_is_checked_and_runs_or_is_refused_with_the_cause(board, data):
    refused = REFUSED if has_us_locale() else {**REFUSED, "string_vectorizer": "en_US.UTF-8"}
    paths = sorted((data / "onnx").rglob("*.onnx"))
    assert len(paths) >= 15
    for path in paths:
        if path.stem in refused:
            with pytest.raises(UnsupportedModelError, match=refused[path.stem]):
                board.push(path)
            continue
        inputs = SPEECH if path.stem == "silero_vad" else None
        assert board.push(path, inputs=inputs).check == "passed", path
        (outputs,) = run_samples(board, board.history(path.stem).active, inputs, PLAIN_IMAGES)
        assert list(outputs) == [spec.name for spec in board.describe(path.stem).outputs]
        board.unload(path.stem)


def test_a_zipmap_answers_with_its_scores(board, data):
    board.push(data / "onnx/logreg_iris_zipmap.onnx", name="iris")
    outputs = board.run("iris", {"float_input": [[5, 3], [6, 2], [8, 3]]})
    assert outputs["probabilities"].argmax(axis=1).tolist() == outputs["label"].tolist()


@pytest.mark.parametrize("chip", ["310b", "ss928"])
def test_a_real_om_answers_as_its_source_does(board, data, chip):
    model, source = (data / f"om/nanotrack_head_{chip}.{suffix}" for suffix in ("om", "onnx"))
    result = board.push(model, name="head", source=source, backend="ascend-sim")
    assert (result.check, result.simulated) == ("passed", True)
    sample = {name: array * 2 for name, array in next(generated_samples(board.describe("head").inputs)).items()}
    outputs = board.run("head", sample)
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    expected = dict(zip((node.name for node in session.get_outputs()), session.run(None, sample), strict=True))
    assert outputs.simulated and len(outputs) == 2
    for name, array in outputs.items():
        np.testing.assert_allclose(array, expected[name.rpartition(":")[2]], rtol=1e-4, atol=1e-5)
