"""A real detector whose output is a grid."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgehaul import CheckFailedError, ImageOptions, UsageError
from edgehaul_core.vision.postprocess import Postprocessor
from edgehaul_core.vision.preprocess import PicturePlacement
from edgehaul_core.vision.recipe import Postprocessing
from support.board import deploy
from support.vision import collages, write_coco

NAMES = [{0: "person", 14: "bird"}.get(index, f"class {index}") for index in range(80)]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize(("rows", "columns"), [(4, 8), (7, 7)])
def test_a_cell_is_decoded_wherever_the_channels_are(axes, rows, columns):
    grid = np.zeros((1, 7, rows, columns), np.float32)
    grid[0, 1:5] = -1
    grid[0, :, 2, 5] = [0.5, np.arctanh(0.5), np.arctanh(-0.25), np.log(1 / 3), 0, 0.1, 0.9]
    size = width, height = 16 * columns, 16 * rows
    recipe = Postprocessing("detect", ("y",), (), "fastestdet", 0.25, 0.45)
    found = Postprocessor(recipe).predict({"y": grid.transpose(axes)}, PicturePlacement(size, size, (0, 0), size), None)
    assert (found.indices.tolist(), found.scores.tolist()) == ([1], [pytest.approx(0.5**0.6 * 0.9**0.4)])
    corners = [88 - width / 8, 28 - height / 4, 88 + width / 8, 28 + height / 4]
    assert found.boxes[0].tolist() == pytest.approx(corners, abs=1e-3)


def shuffle(source, path):
    model, rng = onnx.load(source), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            values = rng.permutation(numpy_helper.to_array(tensor).ravel()).reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, path)
    return path


def test_fastestdet_predicts_and_its_shuffled_copy_is_refused(board, data, labels, tmp_path):
    labels.write_text("\n".join(NAMES))
    model = data / "onnx/fastestdet.onnx"
    with pytest.raises(UsageError, match="fastestdet for one grid"):
        board.push(model, task="detect")
    options = {"name": "net", "labels": labels, "images": ImageOptions(bgr=True), "min_score": 0.65}
    assert board.push(model, **options).recipe.predictions.boxes == "fastestdet"
    left, top, right, bottom = (best := board.predict("net", data / "vdsr/set5/woman.bmp")[0]).box
    assert best.label == "person" and (right - left) * (bottom - top) > 0.6 * 228 * 344
    assert board.predict("net", data / "vdsr/set5/bird.bmp")[0].label == "bird"

    # The boxes are model-labelled: the model's own, so it scores 1 and only a change shows.
    files = collages(data / "vdsr/set5", tmp_path / "images", 6)
    boxes = {file: [(each.index, each.box) for each in board.predict("net", file)] for file in files}
    coco = write_coco(tmp_path / "val.json", boxes, NAMES)
    assert board.evaluate("net", coco).accuracy == pytest.approx(1)
    assert board.push(model, data=coco, min_accuracy=0.99, **options).accuracy.samples == 6
    with pytest.raises(CheckFailedError, match=r"mAP is 0.0\d\d.*below version 1's 1.000.*Version 1 is still serving"):
        board.push(shuffled := shuffle(model, tmp_path / "shuffled.onnx"), data=coco, **options)
    flags = ["--name", "net", "--labels", labels, "--bgr", "--min-score", "0.65", "--data", coco, "-d", "board"]
    rolled = deploy("push", shuffled, *flags, "--canary", "1", expect=1)
    assert "below version 1's 1.000" in " ".join((rolled.stdout + rolled.stderr).split())
    assert (board.history("net").active_version, board.evaluate("net", coco).accuracy) == (1, pytest.approx(1))
