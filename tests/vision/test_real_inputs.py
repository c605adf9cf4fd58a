"""Recipes on real `.om` files, and on configurations in the forms that Hugging Face's models have."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import edgehaul
from edgehaul import CompileOptions, ImageOptions, UsageError
from edgehaul_core.formats import read_header
from edgehaul_core.tensors import TensorSpec
from edgehaul_core.vision.preprocess import Preprocessor
from edgehaul_core.vision.recipe import Preprocessing, Yuv
from support.atc import StandInAtc
from support.board import Board
from support.vision import BLUE, RED, encoded

# From Y, U and V to red, green and blue, in 256ths, after the offset of Y.
MATRICES = {
    "bt601": (16, [[298, 0, 409], [298, -100, -208], [298, 516, 0]]),
    "bt601-full": (0, [[256, 0, 359], [256, -88, -183], [256, 454, 0]]),
    "bt709": (16, [[298, 0, 459], [298, -55, -136], [298, 541, 0]]),
    "bt709-full": (0, [[256, 0, 403], [256, -48, -120], [256, 475, 0]]),
}


@pytest.fixture
def simulator(home, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"') as device:
        yield device


@pytest.mark.parametrize("v_first", [False, True])
@pytest.mark.parametrize("standard", MATRICES)
def test_a_chips_matrix_turns_a_yuv_frame_back_into_the_picture(standard, v_first):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8).repeat(2, 0).repeat(2, 1)
    spec = TensorSpec("x", "uint8", (1, 4, 6, 3), "NHWC", 36)
    frame, _ = Preprocessor(spec, Preprocessing(yuv=Yuv(standard, v_first))).from_frame(pixels, bgr=False)
    chroma = frame[24:].reshape(2, 3, 2)[..., :: -1 if v_first else 1].repeat(2, 0).repeat(2, 1)
    offset, matrix = MATRICES[standard]
    planes = np.dstack([frame[:24].reshape(4, 6), chroma]) - np.array([offset, 128, 128])
    np.testing.assert_allclose(planes @ np.transpose(matrix) / 256, pixels, atol=2.5)


def test_a_real_om_that_takes_nv12_takes_pictures(simulator, data, labels):
    model, photo = data / "om/minifasnet_v2.om", data / "vdsr/set5/baby.bmp"
    assert simulator.push(model).recipe is None
    recipe = simulator.push(model, labels=labels, images=ImageOptions(resize="crop"), inputs=photo).recipe
    assert (str(recipe.pictures), recipe.predictions.class_count) == ("crop, as NV12 (bt601)", 3)
    frame, _ = Preprocessor(read_header(model).inputs[0], recipe.pictures).from_file(io.BytesIO(photo.read_bytes()))
    grey = np.asarray(Image.open(photo).resize((80, 80), Image.Resampling.BILINEAR).convert("L"))
    assert frame.shape == (9600,)
    np.testing.assert_allclose(frame[:6400].reshape(80, 80), 16 + grey * (219 / 255), atol=1.5)
    with pytest.raises(UsageError, match="need a float or quantized tensor"):
        simulator.push(model, labels=labels, images=ImageOptions(mean=(0.5,)))


def test_a_real_om_with_a_fixed_batch_predicts_under_its_own_names(simulator, data, save):
    text = "g (float[4, 3, 40, 40] x) => (float[4, 10] y) { p = GlobalAveragePool(x)  f = Flatten(p)  y = Gemm(f, w) }"
    source = save(text, "source.onnx", w=np.eye(3, 10, 4, dtype=np.float32))
    assert simulator.push(data / "om/vanillacnn_2021.om", name="net", source=source, task="classify").check == "passed"
    pictures = [encoded(Image.new("RGB", (50, 30), colour), "PNG") for colour in (RED, BLUE)]
    assert [simulator.predict("net", picture)[0].index for picture in pictures] == [4, 6]


def test_an_om_that_was_compiled_keeps_its_recipe(simulator, colours, labels, tmp_path, monkeypatch):
    StandInAtc(tmp_path / "cann", monkeypatch)
    (aipp := tmp_path / "aipp.cfg").write_text("aipp_op { aipp_mode: static }")
    given, om = {"labels": labels, "images": ImageOptions(mean=(0.5,), resize="crop")}, tmp_path / "net.om"
    report = edgehaul.compile(colours, om, CompileOptions(soc="Ascend310B4"), **given)
    assert report.recipe_file == f"{om}.recipe.json"
    assert str(simulator.push(om, source=colours).recipe.pictures) == "crop, mean 0.5"
    assert simulator.predict("net", encoded(Image.new("RGB", (50, 30), BLUE), "PNG"))[0].label == "blue"
    with_aipp = CompileOptions(soc="Ascend310B4", aipp=aipp)
    edgehaul.compile(colours, om, with_aipp, **given)
    for pushed in (simulator.push(om, name="a"), simulator.push(colours, name="b", compile=with_aipp, **given)):
        assert (str(pushed.recipe.pictures), pushed.recipe.predictions.labels[2]) == ("crop, as NV12 (bt601)", "blue")


def test_detrs_files_give_its_size_task_and_boxes(board, save):
    text = """g (float[1, 3, h, w] pixel_values) => (float[1, 3, 3] logits, float[1, 3, 4] pred_boxes) {
        m = ReduceMean<keepdims = 0>(pixel_values)  logits = Add(l, m)  pred_boxes = Identity(b)
    }"""
    logits = np.array([[[0, np.log(8), 0], [0, 0, 9], [0, np.log(2), 0]]], np.float32)
    model = save(text, "detr/net.onnx", l=logits, b=np.tile(np.float32([0.5, 0.25, 0.2, 0.1]), (1, 3, 1)))
    config = {"architectures": ["DetrForObjectDetection"], "id2label": {"0": "N/A", "1": "person"}}
    (model.parent / "config.json").write_text(json.dumps(config))
    config = {"image_mean": [0.5], "image_std": [0.25], "size": {"shortest_edge": 80, "longest_edge": 133}}
    (model.parent / "preprocessor_config.json").write_text(json.dumps(config))
    preprocessor = Preprocessor(read_header(model).inputs[0], board.push(model).recipe.pictures)
    sizes = [
        preprocessor.from_frame(np.zeros((*size, 3), np.uint8), False)[0].shape[2:] for size in [(30, 20), (9, 36)]
    ]
    assert sizes == [(120, 80), (33, 133)]
    found = board.predict("net", np.zeros((200, 300, 3), np.uint8))
    assert [(each.label, each.score) for each in found] == [("person", pytest.approx(p)) for p in (0.8, 0.5)]
    assert found[0].box == pytest.approx((120, 40, 180, 60), abs=0.01)
