"""From a picture to predictions, through every interface."""

import json
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import edgehaul_client
from edgehaul import CheckFailedError, CompileOptions, ImageOptions, InvalidInputError, UsageError
from edgehaul.check.picture_range import RANGE_KEY
from support import models
from support.board import deploy, deploy_json
from support.http_calls import call
from support.serving import connect
from support.tflite_files import write_picture_ssd
from support.vision import BLUE, RED, encoded, finder


def test_every_interface_gives_the_same_classes_with_the_releases_own_normalization(board, colours, labels, tmp_path):
    flags = ["--labels", labels, "--mean", "0.5", "--std", "0.25", "--max-batch", "4"]
    pushed = deploy("push", colours, "-d", "board", *flags).stdout
    assert "pictures: stretch, mean 0.5, std 0.25" in pushed and "classify, 3 labels" in pushed
    (picture := Image.new("RGB", (30, 20), (10, 100, 200))).save(file := tmp_path / "sky.png")
    logits = 2 * (np.array([10, 100, 200]) / 255 - 0.5) / 0.25
    scores = np.exp(logits) / np.exp(logits).sum()
    expected = [
        {"index": i, "label": label, "score": pytest.approx(scores[i], 1e-4)}
        for i, label in ((2, "blue"), (1, "green"), (0, "red"))
    ]
    frame = np.asarray(picture)
    with connect(board) as agent, board.forward_http() as address:
        for given in (file, str(file), file.read_bytes(), frame, picture, np.dstack([frame, frame[..., 0]])):
            assert agent.predict("net", given) == board.predict("net", given) == expected
        best = agent.predict("net", frame[..., ::-1], bgr=True, top=1)
        assert (best, best.version, best[0].label) == (expected[:1], 1, "blue")
        response = call(address, "/v2/models/net/predict?top=2", file.read_bytes())
    assert response == (200, {"model": "net", "version": 1, "predictions": expected[:2]})
    (entry,) = deploy_json("predict", "net", file, "-d", "board")["devices"]
    assert (entry["pictures"][0]["file"], entry["pictures"][0]["predictions"]) == (str(file), expected)
    np.testing.assert_allclose(board.run("net", file)["y"], [logits], rtol=1e-4)
    np.testing.assert_allclose(
        board.run("net", file, images=ImageOptions(std=(1,)))["y"], [[20 / 255, 200 / 255, 400 / 255]], 1e-4
    )
    assert board.run("net", {"x": np.ones((2, 3, 8, 8))})["y"].tolist() == [[2] * 3] * 2


@pytest.mark.parametrize(("layout", "resize"), [("yolov5", "letterbox"), ("yolov8", "crop"), ("xyxy", "stretch")])
def test_a_box_comes_back_once_in_the_pictures_own_pixels(board, save, labels, tmp_path, layout, resize):
    pushed = board.push(finder(save, layout), labels=labels, images=ImageOptions(resize=resize), compile=False)
    assert (pushed.recipe.predictions.task, pushed.recipe.predictions.boxes) == ("detect", layout)
    picture, box = Image.new("RGB", (1280, 640)), (400, 200, 800, 500)
    picture.paste(BLUE, box)
    (exif := Image.Exif())[0x0112] = 6
    turned = encoded(picture.rotate(90, expand=True), "JPEG", exif=exif, quality=95)
    for given in (encoded(picture), turned, np.asarray(picture)):
        (found,) = (each for each in board.predict("net", given) if each.label == "blue")
        assert found.box == pytest.approx(box, abs=11)
        assert found.score == pytest.approx(0.45 if layout == "yolov5" else 0.9, abs=0.02)
    picture.save(file := tmp_path / "in.png")
    deploy("predict", "net", file, "-d", "board", "-o", tmp_path / "out.png")
    changed = np.argwhere((np.asarray(Image.open(tmp_path / "out.png")) != np.asarray(picture)).any(axis=2))
    assert changed.max(axis=0)[::-1].tolist() == pytest.approx(box[2:], abs=12)
    assert "would replace" in deploy("predict", "net", file, "-d", "board", "-o", tmp_path, expect=2).stderr


def test_a_real_detector_ignores_its_background_class(board, data, labels):
    labels.write_text("BACKGROUND\nface\n")
    images = ImageOptions(mean=(127,), std=(128,))
    board.push(data / "onnx/ultraface_rfb320.onnx", name="net", labels=labels, images=images, min_score=0.7)
    portrait = next((data / "vdsr/set5").glob("woman*"))
    (face,) = board.predict("net", portrait)
    width, height = Image.open(portrait).size
    assert face.label == "face" and face.box[0] < width / 2 < face.box[2] and face.box[3] < 0.8 * height
    assert board.predict("net", np.zeros((240, 320, 3), np.uint8)) == []


def test_a_quantized_nhwc_model_gets_its_own_steps(board, data):
    board.push(data / "tflite/resnet8_int8.tflite", name="plain", task="classify")
    board.push(data / "tflite/resnet8_int8.tflite", name="net", task="classify", images=ImageOptions(std=(1 / 255,)))
    bird = next((data / "vdsr/set5").glob("bird*"))
    (raw,) = board.run("plain", bird).values()
    best = board.predict("net", bird)
    assert best == board.predict("plain", bird)
    assert (best[0].index, best[0].score) == (raw.argmax(), pytest.approx((int(raw.max()) + 128) / 256))


def test_a_model_that_was_turned_to_nhwc_predicts_the_same(board, colours):
    board.push(colours, task="classify", images=ImageOptions(bgr=True), compile=CompileOptions(layout="nhwc"))
    assert board.describe("net").inputs[0].shape[1:] == (8, 8, 3)
    assert board.predict("net", encoded(Image.new("RGB", (8, 8), RED)))[0].index == 2


def long_transparency():
    """A PNG that decodes, and fails only as its palette is applied."""
    chunk = b"tRNS" + bytes(300)
    before, name, after = encoded(Image.new("P", (9, 7))).partition(b"IDAT")
    return before[:-4] + (300).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + before[-4:] + name + after


def test_a_broken_or_enormous_picture_fails_alone(board, colours, old):
    board.push(colours, task="classify")
    jpeg = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    with connect(board) as agent:
        for given, refusal in (
            (b"", "not a JPEG"),
            (b"%PDF-1.4", "not a JPEG"),
            (jpeg[: len(jpeg) // 2], "truncated"),
            (encoded(Image.new("1", (20_000, 20_000))), "limit|pixels"),
            (encoded(Image.new("1", (1, 70_000))), "on a side"),
            (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
            (np.zeros((8, 8, 3), np.float32), "uint8"),
        ):
            with pytest.raises(edgehaul_client.InvalidInputError, match=refusal):
                agent.predict("net", given)
        with suppress(edgehaul_client.InvalidInputError):  # From 13.1, Pillow ignores the excess.
            assert len(agent.predict("net", long_transparency())) == 3
        with pytest.raises(edgehaul_client.InvalidInputError, match="above 0"):
            agent.predict("net", jpeg, top=0)
        assert len(agent.predict("net", jpeg)) == 3 and board.model().restarts == 0
    board.push(old, name="plain")
    with pytest.raises(InvalidInputError, match="no task"):
        board.predict("plain", jpeg)


def test_a_device_that_decodes_otherwise_fails_the_check(board, colours):
    board.inject(
        "worker",
        """
        from PIL import Image
        from edgehaul_core.vision import preprocess
        preprocess.flattened = lambda picture: picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        """,
    )
    with pytest.raises(CheckFailedError, match=r"picture\.jpg differs from the host's"):
        board.push(colours, task="classify")


def test_a_recipe_that_does_not_fit_is_refused_before_the_transfer(board, colours, labels, old, save):
    labels.write_text("a\nb\n")
    six = save(
        "g (float[1, 3, 10, 20] x) => (float[1, 100, 6] y) { y = Reshape(x, s) }", "six.onnx", s=np.int64([1, 100, 6])
    )
    (four := labels.with_name("four.txt")).write_text("background\na\nb\nc")
    best = save("g (float[1, 3, 8, 8] x) => (int64[1, 1] y) { f = Flatten(x)  y = ArgMax<axis = 1>(f) }", "best.onnx")
    colours = colours.rename(colours.with_name("colours.onnx"))
    for model, keywords, refusal in (
        (colours, {"labels": labels}, "2 labels, and the model gives 3 classes"),
        (colours, {"task": "classify", "min_score": 0.5}, "for --task detect"),
        (colours, {"task": "clasify"}, "Did you mean 'classify'"),
        (old, {"task": "classify"}, "one picture"),
        (six, {"task": "detect"}, "--boxes"),
        (six, {"labels": labels}, "--boxes"),
        (finder(save, "yolov5"), {"labels": four}, "4 labels.*3 classes as yolov5"),
        (best, {"task": "classify"}, "no single output"),
    ):
        with pytest.raises(UsageError, match=refusal):
            board.push(model, **keywords)
    assert not board.blobs()


def test_defaults_come_from_the_models_files_and_options_win(board, colours, labels):
    config = {
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "size": {"shortest_edge": 8},
        "crop_pct": 0.5,
        "resample": 3,
    }
    colours.with_name("preprocessor_config.json").write_text("\ufeff" + json.dumps(config))
    names = {"architectures": ["ResNetForImageClassification"], "id2label": {"1": "G", "0": "R", "2": "B"}}
    colours.with_name("config.json").write_text(json.dumps(names))
    said = deploy("push", colours, "-d", "board").stdout
    assert "taken from preprocessor_config.json: crop, keeping 0.5, bicubic, mean 0.5,0.5,0.5" in said
    assert "taken from config.json: task classify, 3 labels" in said
    (picture := Image.new("RGB", (100, 100), BLUE)).paste(RED, (25, 25, 75, 75))
    assert board.predict("net", picture)[0].label == "R"
    assert board.push(colours, labels=labels, images=ImageOptions(resize="stretch")).version == 2
    assert board.predict("net", picture)[0].label == "blue"
    assert not board.push(colours, labels=labels, images=ImageOptions(resize="stretch")).changed
    labels.write_text("x\ny\nz\n")
    assert board.push(colours, labels=labels, images=ImageOptions(resize="stretch")).version == 3
    board.rollback("net", to=1)
    assert board.predict("net", picture)[0].label == "R"


def test_files_that_belong_to_another_model_do_not_stop_a_push(board, colours, labels):
    colours.with_name("preprocessor_config.json").write_text('{"image_mean": [1, 1], "image_std": [1, 1]}')
    colours.with_name("config.json").write_text(
        '{"architectures": ["AForImageClassification"], "id2label": {"0": "a"}}'
    )
    recipe = board.push(colours).recipe
    assert (recipe.pictures.mean, recipe.predictions) == ((), None)
    assert ["is not taken" in each for each in recipe.taken] == [True]
    colours.with_name("preprocessor_config.json").write_text('{"image_mean": 0, "size": {"max_height": 640}}')
    assert "cannot be understood" in board.push(colours, task="classify", name="again", labels=labels).recipe.taken[0]


def test_a_recipe_outside_the_range_that_calibration_assumed_is_refused(board, colours):
    model = models.onnx.load(colours)
    models.onnx.helper.set_model_props(model, {RANGE_KEY: json.dumps({"input": "x", "low": 0, "high": 1})})
    models.onnx.save(model, colours)
    with pytest.raises(CheckFailedError, match="assumed to be scaled from 0 to 1"):
        board.push(colours, task="classify", images=ImageOptions(mean=(0.5,), std=(0.2,)))


def test_tflites_ssd_post_processing_gives_boxes(board, tmp_path):
    board.push(write_picture_ssd(tmp_path / "net.tflite"), task="detect")
    frame = np.zeros((40, 4), np.uint8)
    frame[5, 2] = 255
    (found,) = board.predict("net", frame)
    top, left = np.random.default_rng(0).random((40, 2))[5] - 0.025
    assert (found.index, found.score) == (1, 1)
    assert found.box == pytest.approx([4 * max(left, 0), 40 * top, 4 * (left + 0.05), 40 * (top + 0.05)], abs=0.01)


def test_ultralytics_metadata_is_enough(board, save):
    model = models.onnx.load(path := finder(save, "yolov8"))
    stated = {"author": "Ultralytics", "task": "detect", "imgsz": "[64, 64]", "names": "{0: 'r', 1: 'g', 2: \"b's\"}"}
    models.onnx.helper.set_model_props(model, stated)
    models.onnx.save(model, path)
    assert board.push(path).recipe.pictures.resize == "letterbox"
    assert board.predict("net", np.full((32, 64, 3), BLUE, np.uint8))[0] == {
        "index": 2,
        "label": "b's",
        "score": pytest.approx(0.9),
        "box": [0, 0, 64, 32],
    }


def test_a_recipe_that_names_its_interpolation_decodes_jpegs_in_full(board, colours, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    Image.fromarray(noise).save(jpeg := tmp_path / "large.jpg")

    def agrees_with_the_decoded_picture(**images):
        board.push(colours, task="classify", images=ImageOptions(**images))
        return list(board.predict("net", jpeg)) == list(board.predict("net", np.asarray(Image.open(jpeg))))

    assert agrees_with_the_decoded_picture(interpolation="bilinear")
    assert not agrees_with_the_decoded_picture()
