"""The steps of a recipe, each beside a plain account of what it must give."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgehaul.release.recipe.labels import read_labels, without_wordnet_ids
from edgehaul.release.recipe.resolve import for_built_model
from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.tensors import TensorSpec
from edgehaul_core.vision.postprocess import Postprocessor
from edgehaul_core.vision.preprocess import PicturePlacement, Preprocessor
from edgehaul_core.vision.recipe import ImageOptions, Postprocessing, Preprocessing, Recipe

UNMOVED = PicturePlacement((100, 100), (100, 100), (0, 0), (100, 100))


@given(st.integers(20, 200), st.integers(20, 200))
def test_a_centre_crop_is_a_resize_of_the_shorter_side_and_then_a_crop(width, height):
    picture = Image.fromarray(np.random.default_rng(0).integers(64, 192, (height, width, 3), np.uint8))
    size = (33, int(33 * height / width)) if width <= height else (int(33 * width / height), 33)
    left, top = (round((side - 32) / 2) for side in size)
    expected = picture.resize(size, Image.Resampling.BICUBIC).crop((left, top, left + 32, top + 32))
    picture.save(file := io.BytesIO(), "BMP")
    options = ImageOptions(resize="crop", crop_fraction=0.95, interpolation="bicubic")
    tensor, _ = Preprocessor(TensorSpec("x", "uint8", (1, 32, 32, 3)), options).from_file(file)
    np.testing.assert_allclose(tensor[0].astype(int), np.asarray(expected), atol=2)


def test_a_letterbox_is_centred_on_grey():
    preprocessor = Preprocessor(TensorSpec("x", "uint8", (1, 3, 6, 6)), ImageOptions(resize="letterbox"))
    tensor, _ = preprocessor.from_frame(np.full((4, 12, 3), 255, np.uint8), bgr=False)
    assert tensor[0, 1, :, 3].tolist() == [114, 114, 255, 255, 114, 114]


@given(st.lists(st.tuples(*[st.integers(5, 40)] * 4, st.integers(0, 1)), min_size=5, max_size=30))
def test_suppression_keeps_what_a_plain_loop_keeps(rows):
    boxes = [(x, y, x + width, y + height) for x, y, width, height, _ in rows]

    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared)

    kept = []
    for index, row in enumerate(rows):
        if all(rows[other][4] != row[4] or overlap(boxes[other], boxes[index]) <= 0.25 for other in kept):
            kept.append(index)
    scores = np.eye(2)[[row[4] for row in rows]] * np.linspace(0.9, 0.5, len(rows))[:, None]
    recipe = Postprocessing("detect", ("b", "s"), boxes="xyxy", min_score=0.25, nms_iou=0.25)
    found = Postprocessor(recipe).predict({"b": np.float32([boxes]), "s": scores[None]}, UNMOVED, None)
    assert found.boxes.tolist() == [list(boxes[index]) for index in kept]


def test_finished_detections_are_only_placed_and_named():
    ssd = {"b": np.float32([[[0.1, 0.2, 0.5, 0.4], [0] * 4]]), "c": np.float32([[1, 0]]), "s": np.float32([[0.5, 0]])}
    recipe = Postprocessing("detect", ("b", "c", "s"), ("???", "person", "bicycle"), "ssd", 0.0)
    found = Postprocessor(recipe).predict(ssd, UNMOVED, None)
    assert (found.labels, found.boxes.round().tolist()) == (["bicycle"], [[20, 10, 40, 50]])
    rows = {"y": np.float32([[[10, 20, 30, 400, 0.4, 1], [10, 20, 30, 40, 0.9, 1]]])}
    found = Postprocessor(Postprocessing("detect", ("y",), (), "end2end", 0.25)).predict(rows, UNMOVED, None)
    assert (found.labels, found.boxes.tolist()) == (["1", "1"], [[10, 20, 30, 40], [10, 20, 30, 100]])


@pytest.mark.parametrize(
    ("row", "known", "best"),
    [
        ([0.2, 0.8], None, 0.8),
        ([0.2, 0.8], False, 0.6457),
        ([0.9, 0.8], True, 0.9),
        ([0, 1000], None, 1),
        ([-2], None, 0.8808),
    ],
)
def test_probabilities_are_kept_and_logits_are_squashed(row, known, best):
    recipe = Postprocessing("classify", ("y",), probabilities=known)
    assert Postprocessor(recipe).predict({"y": np.float32([row])}, UNMOVED, 1).scores == pytest.approx([best], 1e-3)
    with pytest.raises(UnsupportedModelError, match="not finite"):
        Postprocessor(recipe).predict({"y": np.float32([[np.nan, 1]])}, UNMOVED, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "tench\ngrüne Bohne".encode()),
        ("a.TXT", "\ufefftench \r\n grüne Bohne\r\n\r\n".encode()),
        ("a.txt", "tench\r\ngrüne Bohne\r\n".encode("utf-16")),
        ("a.txt", "n01440764 tench\nn01443537 grüne Bohne\n".encode()),
        ("a.txt", "0: tench\n1: grüne Bohne\n".encode()),
        ("a.JSON", '{"1": ["n00000002", "grüne Bohne"], "0": ["n00000001", "tench"]}'.encode()),
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert without_wordnet_ids(read_labels(path))[0] == ("tench", "grüne Bohne")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"a\n\nb\n", "line 2 is empty"), (b"", "empty"), (b"gr\xfcn", "UTF-8")]
)
def test_ambiguous_labels_are_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_labels(path)


def test_numbers_that_belong_to_the_labels_stay(tmp_path):
    (path := tmp_path / "labels.txt").write_text("1 star\n2 stars\n3 stars")
    assert read_labels(path) == ("1 star", "2 stars", "3 stars")


def test_a_build_that_takes_bytes_does_its_own_scaling():
    def header(dtype, size_bytes=None):
        return SimpleNamespace(inputs=[TensorSpec("x", dtype, (1, 3, 8, 8), None, size_bytes)])

    recipe = Recipe(Preprocessing(std=(1.0,), resize="letterbox"))
    built = for_built_model(recipe, header("float32"), header("uint8"), asked=False)
    assert built.pictures == Preprocessing(resize="letterbox")
    assert for_built_model(recipe, header("float32"), header("uint8", 96), asked=False) is None
