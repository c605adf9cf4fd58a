"""Every command that reads pictures follows the recipe, and the files that they write keep it."""

import json

import numpy as np
import pytest
from PIL import Image

import edgehaul
from edgehaul import CompileOptions, ImageOptions, ProfileOptions, TuneOptions
from edgehaul.samples import read
from support.board import deploy
from support.vision import finder

CONFIG = {
    "image_mean": [0.5],
    "image_std": [0.25],
    "size": {"shortest_edge": 8},
    "do_center_crop": True,
    "crop_size": 8,
}


@pytest.fixture
def photo(tmp_path):
    """Blue at its centre, and mostly red."""
    pixels = np.full((8, 40, 3), (255, 0, 0), np.uint8)
    pixels[:, 14:26] = 0, 0, 255
    Image.fromarray(pixels).save(path := tmp_path / "photo.png")
    return path


@pytest.fixture
def stated(colours):
    (colours.parent / "preprocessor_config.json").write_text(json.dumps(CONFIG))
    return colours


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def prepared(monkeypatch):
    """The resize and mean with which the host has read pictures."""
    seen, original = set(), read._read_picture
    monkeypatch.setattr(
        read, "_read_picture", lambda *args: seen.add((args[2].resize, args[2].mean)) or original(*args)
    )
    return seen


@pytest.mark.parametrize("name", ["net.onnx", "net.ort"])
def test_a_plain_push_of_a_compiled_file_uses_its_recipe(board, stated, labels, photo, out, name):
    said = deploy("compile", stated, "-o", out / name, "--labels", labels).stdout
    assert "taken from preprocessor_config.json" in said
    assert "taken from the recipe that the file keeps" in deploy("push", out / name, "-d", "board").stdout
    assert board.predict("net", photo)[0].label == "blue"
    assert board.push(out / name, images=ImageOptions(resize="stretch")).recipe.pictures.mean == (0.5,)
    assert board.predict("net", photo)[0].label == "red"


def test_a_recipe_survives_further_compilation_and_quantization(board, save, labels, photo, out):
    labels.write_text("n00000001 red\ngreen\nblue")
    given = {"labels": labels, "images": ImageOptions(resize="letterbox", std=(1,)), "min_score": 0.1, "nms_iou": 0.3}
    first = edgehaul.compile(finder(save, "yolov8"), out / "a.onnx", **given).recipe
    edgehaul.compile(out / "a.onnx", out / "b.onnx", CompileOptions(quantize="fp16", layout="nhwc"), inputs=photo)
    kept = board.push(out / "b.onnx", inputs=photo).recipe
    assert (kept.pictures, kept.predictions) == (first.pictures, first.predictions)


def test_a_recipe_beside_another_model_is_not_taken(board, colours, labels, out):
    edgehaul.compile(colours, out / "a.ort", labels=labels)
    edgehaul.compile(colours, out / "b.ort")
    (out / "b.ort").replace(out / "a.ort")
    recipe = board.push(out / "a.ort").recipe
    assert recipe.predictions is None and "written for another model" in recipe.taken[0]
    edgehaul.compile(colours, out / "a.ort")
    assert [file.name for file in out.iterdir()] == ["a.ort"]


def test_tune_profile_and_compare_follow_the_recipe(board, stated, labels, photo, out, prepared):
    edgehaul.compile(stated, out / "compiled.onnx", inputs=photo)
    board.tune(stated, out / "net.onnx", TuneOptions(max_candidates=1), inputs=photo, labels=labels)
    assert "the recipe that the file keeps" in board.push(out / "net.onnx").recipe.taken[0]
    assert board.predict("net", photo)[0].label == "blue"
    for model in (stated, "net"):
        board.profile(model, ProfileOptions(inputs=photo, runs=1, layers=False))
        board.compare_layers(model, inputs=photo)
    assert prepared == {("crop", (0.5,))}
    board.profile("net", ProfileOptions(inputs=photo, runs=1, layers=False, images=ImageOptions(resize="letterbox")))
    assert ("letterbox", (0.5,)) in prepared


def test_a_stated_task_is_not_taken_without_its_preprocessing(board, colours):
    timm = {"mean": [0.5, 0.5], "std": [1, 1], "input_size": [2, 8, 8]}
    (colours.parent / "config.json").write_text(json.dumps({"num_classes": 3, "pretrained_cfg": timm}))
    recipe = board.push(colours).recipe
    assert recipe.predictions is None and len(recipe.taken) == 1 and "config.json is not taken" in recipe.taken[0]
    assert board.push(colours, task="classify").recipe.predictions


@pytest.mark.parametrize("name", ["small.onnx", "small.ort"])
def test_a_file_that_was_not_taken_counts_once_it_is_mended(board, colours, name):
    (config := colours.parent / "preprocessor_config.json").write_text("{")
    assert "not taken" in edgehaul.compile(colours, colours.with_name(name)).recipe.taken[0]
    config.write_text(json.dumps(CONFIG))
    assert board.push(colours.with_name(name)).recipe.pictures.mean == (0.5,)


@pytest.mark.parametrize("name", ["old.onnx", "old.ort"])
def test_a_converted_file_keeps_its_recipe(board, stated, labels, out, name):
    edgehaul.convert(stated, out / name, 13)
    assert board.push(out / name).recipe.pictures.mean == (0.5,)
    edgehaul.compile(stated, out / "compiled.onnx", labels=labels)
    edgehaul.convert(out / "compiled.onnx", out / name, 13, images=ImageOptions(resize="letterbox"))
    kept = board.push(out / name).recipe
    assert (kept.pictures.resize, kept.predictions.labels) == ("letterbox", ("red", "green", "blue"))
