"""Dynamic AIPP, from the file's header to a prediction. The stand-in applies the parameters that it is given."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import edgehaul
from edgehaul import CompileOptions, ImageOptions, UnsupportedModelError, UsageError
from edgehaul.check import make_reference
from edgehaul.release.recipe.resolve import with_dynamic_aipp
from edgehaul_agent.backends import ascend
from edgehaul_agent.backends.protocol import LoadInputs
from edgehaul_core.ascend.aipp import AippSettings
from edgehaul_core.errors import CheckFailedError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.om.dynamic_aipp import read_model_input
from edgehaul_core.formats.om.graph import ModelDef
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import DeviceSettings
from edgehaul_core.serialization import to_data
from edgehaul_core.tensors import TensorSpec
from edgehaul_core.vision.preprocess import Preprocessor
from edgehaul_core.vision.recipe import Preprocessing
from support.ascend import install_stand_in
from support.backends import running
from support.board import Board
from support.om_files import write_om
from support.vision import encoded

Y = "Relu_0:0:y"
SHAPE = (1, 3, 4, 6)
RELU = "g (float[{0}, 3, 4, 6] x) => (float[{0}, 3, 4, 6] y) {{ y = Relu(x) }}"
TORCHVISION = ImageOptions(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
CAFFE = ImageOptions(mean=(104, 117.5, 123), bgr=True)
FRAME = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
CHIP = {"soc": "Ascend310B4"}


def om(path, shape=SHAPE, most_bytes=1000, layout="NCHW", dtype="float32", **options):
    tensors = {"inputs": [TensorSpec("x", dtype, shape, layout)], "outputs": [TensorSpec(Y, "float32", shape)]}
    return write_om(path, **{**tensors, "dynamic_aipp": {"x": most_bytes}, **options})


def without_aipp(frame, images, shape=SHAPE, layout="NCHW"):
    """The answer of the source model, where the host prepares the picture."""
    tensor, _ = Preprocessor(TensorSpec("x", "float32", shape, layout), images).from_frame(frame, bgr=False)
    return np.maximum(tensor, 0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-3)


@pytest.fixture
def chip(tmp_path, monkeypatch):
    return install_stand_in(tmp_path / "cann", monkeypatch, on_chip=True)


@pytest.fixture
def npu(chip, home, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend"') as board:
        yield board
    assert not any(record.violations for record in chip.records())


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(FRAME).save(path := tmp_path / "photo.png")
    return path


@pytest.fixture
def building(chip, tmp_path):
    """Installs an atc that builds the given file, and returns the options that ask for dynamic AIPP."""

    def install(model):
        (atc := chip.root / "bin/atc").parent.mkdir()
        copy = f'case $each in --output=*) cp {shlex.quote(str(chip.learn(model)))} "${{each#*=}}.om";; esac'
        atc.write_text(f"#!/bin/sh\nfor each; do {copy}; done\necho ATC run success\n")
        atc.chmod(0o755)
        settings = "# aipp_mode: static\naipp_op { aipp_mode: dynamic max_src_image_size: 1000 }"
        (aipp := tmp_path / "aipp.cfg").write_text(settings)
        return {"aipp": aipp, **CHIP}

    return install


@pytest.mark.parametrize("compressed", [False, True])
def test_the_header_shows_a_picture_and_hides_the_parameters(tmp_path, compressed):
    header = read_header(om(tmp_path / "net.om", (None, 3, 4, 6), gears=[[1], [4]], compressed=compressed))
    assert header.inputs == (TensorSpec("x", "uint8", (None, 4, 6, 3), "NHWC", 288),)
    assert header.aipp[0].model_input == TensorSpec("x", "float32", (None, 3, 4, 6), "NCHW", 1152)
    assert ("AIPP", "x: dynamic_aipp, RGB888_U8, 6x4") in header.facts()


def test_atcs_note_of_the_models_own_input_is_read_from_a_real_file(data):
    """This file's AIPP is static, and atc writes the note alike for both kinds."""
    path = data / "om/minifasnet_v2.om"
    with path.open("rb") as file:
        (op,) = ModelDef(BoundedReader(file, path.name), read_header(path).partitions[0]).root_ops({"Data"})
        assert read_model_input(op) == TensorSpec("data", "float32", (1, 3, 80, 80), "NCHW", 76800)


@pytest.mark.parametrize("on_chip", [False, True], ids=["card", "board"])
@pytest.mark.parametrize(
    ("shape", "layout", "images"),
    [
        (SHAPE, "NCHW", ImageOptions()),
        (SHAPE, "NCHW", TORCHVISION),
        ((2, 4, 6, 3), "NHWC", CAFFE),
        ((1, 1, 4, 6), "NCHW", ImageOptions(mean=(0.25,), std=(0.5,), bgr=True)),
    ],
    ids=["default", "torchvision", "caffe", "grey"],
)
def test_the_chip_makes_the_tensor_that_the_host_would(tmp_path, monkeypatch, shape, layout, images, on_chip):
    chip = install_stand_in(tmp_path / "cann", monkeypatch, on_chip=on_chip)
    path = chip.learn(om(tmp_path / "net.om", shape, layout=layout))
    recipe = with_dynamic_aipp(None, read_header(path), images)
    with running("ascend", path, recipe=recipe) as (model, description):
        pixels, _ = Preprocessor(description.inputs[0], recipe.pictures).from_frame(FRAME, bgr=False)
        assert_close(model.run({"x": pixels})[Y], without_aipp(FRAME, images, shape, layout))
    assert (chip.records()[0].violations, chip.records()[0].held) == ([], 0)


@pytest.mark.parametrize("bgr", [False, True])
def test_a_model_with_room_only_for_yuv_takes_nv12(chip, tmp_path, bgr):
    path, images = chip.learn(om(tmp_path / "net.om", most_bytes=36)), ImageOptions(mean=(10, 20, 30), bgr=bgr)
    recipe, frame = with_dynamic_aipp(None, read_header(path), images), FRAME[::2, ::2].repeat(2, 0).repeat(2, 1)
    with running("ascend", path, recipe=recipe) as (model, description):
        nv12, _ = Preprocessor(description.inputs[0], recipe.pictures).from_frame(frame, bgr=False)
        assert nv12.shape == (36,)
        np.testing.assert_allclose(model.run({"x": nv12})[Y], without_aipp(frame, images), atol=3)


def test_every_gear_of_batch_sizes_is_normalized(chip, tmp_path):
    path = chip.learn(om(tmp_path / "net.om", (None, 3, 4, 6), gears=[[1], [3]]))
    with running("ascend", path, recipe=with_dynamic_aipp(None, read_header(path), TORCHVISION)) as (model, _):
        for frames in ([FRAME, FRAME[::-1], 255 - FRAME], [FRAME]):
            expected = np.concatenate([without_aipp(frame, TORCHVISION) for frame in frames])
            assert_close(model.run({"x": np.stack(frames)})[Y], expected)
    assert chip.records()[0].violations == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"most_bytes": 35}, "max_src_image_size"),
        ({"shape": (None, 3, 4, 6), "gears": [[1], [2]], "most_bytes": 72}, "max_src_image_size"),
        ({"shape": (1, 4, 4, 6)}, "1 or 3 channels"),
        ({"shape": (1, 3, None, None), "gears": [[2, 2], [4, 6]], "gear_kind": "image_size"}, "batch size varies"),
        ({"shape": (None, 3, 4, 6)}, "batch size varies"),
        ({"shape": (128, 1, 2, 2)}, "up to 127 pictures"),
        ({"dtype": "int8"}, "float tensor"),
    ],
)
def test_dynamic_aipp_that_cannot_be_driven_is_refused_before_the_load(chip, tmp_path, options, reason):
    with pytest.raises(UnsupportedModelError, match=reason), running("ascend", om(tmp_path / "net.om", **options)):
        pass
    assert "aclmdlLoadFromFile" not in chip.records()[0].calls


@pytest.mark.parametrize(
    ("images", "reason"),
    [({"mean": (-0.5,)}, "cannot normalize"), ({"std": (1e-9,)}, "cannot normalize"), ({"mean": (1, 2)}, "2 values")],
)
def test_values_that_the_chip_cannot_apply_are_refused(tmp_path, images, reason):
    with pytest.raises(UsageError, match=reason):
        with_dynamic_aipp(None, read_header(om(tmp_path / "net.om")), ImageOptions(**images))


def test_parameters_that_belong_to_no_input_are_not_left_unset(chip, tmp_path):
    path = chip.learn(om(tmp_path / "net.om"))
    files = LoadInputs(path, replace(read_header(path), aipp=()), tmp_path, "")
    device = ascend.set_device(DeviceSettings())
    with pytest.raises(UnsupportedModelError, match="does not say for which"):
        device.load(files, RunOptions())
    device.reset()


def test_other_recipes_are_stored_as_before():
    assert "on_chip" not in to_data(Preprocessing(mean=(0.5,)))


def test_a_pushed_model_is_checked_and_takes_pictures(npu, chip, save, photo, tmp_path):
    model, source = chip.learn(om(tmp_path / "net.om")), save(RELU.format(1), "source.onnx")
    pushed = npu.push(model, source=source)
    assert (pushed.check, str(pushed.recipe.pictures)) == ("passed", "stretch, scaled from 0 to 1 by AIPP")
    assert_close(npu.run("net", {"x": FRAME[None]})[Y], without_aipp(FRAME, ImageOptions()))

    assert npu.push(model, source=source, images=CAFFE, inputs=photo).check == "passed"
    assert_close(npu.run("net", photo)[Y], without_aipp(FRAME, CAFFE))
    with pytest.raises(UsageError, match="push the model again"):
        npu.run("net", photo, images=TORCHVISION)

    classifier = chip.learn(om(tmp_path / "classes.om", outputs=[TensorSpec(Y, "float32", (1, 72))]))
    npu.push(classifier, task="classify", images=CAFFE)
    best = npu.predict("classes", encoded(Image.fromarray(FRAME), "PNG"))[0]
    assert best.index == without_aipp(FRAME, CAFFE).argmax()


def test_the_check_finds_a_chip_that_normalizes_otherwise(npu, chip, save, tmp_path, monkeypatch):
    apply = AippSettings.apply
    monkeypatch.setattr(AippSettings, "apply", lambda settings, pixels: apply(settings, pixels[..., ::-1]))
    with pytest.raises(CheckFailedError):
        npu.push(chip.learn(om(tmp_path / "net.om")), source=save(RELU.format(1), "source.onnx"), images=TORCHVISION)


@pytest.mark.parametrize("folder", [".", "apart"], ids=["beside the model", "beside its source"])
def test_the_simulator_applies_what_the_files_state(home, monkeypatch, save, photo, tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    model, source = om(tmp_path / folder / "net.om"), save(RELU.format(1), "source.onnx")
    stated = f'{{"do_normalize": true, "image_mean": {list(TORCHVISION.mean)}, "image_std": {list(TORCHVISION.std)}}}'
    (tmp_path / "preprocessor_config.json").write_text(stated)
    with Board(home, "sim", monkeypatch, 'backend = "ascend-sim"') as simulator:
        assert simulator.push(model, source=source).check == "passed"
        assert_close(simulator.run("net", photo)[Y], without_aipp(FRAME, TORCHVISION))


def test_a_push_that_builds_keeps_the_normalization_and_is_checked(building, npu, save, tmp_path):
    options = building(om(tmp_path / "built.om", (None, 3, 4, 6), gears=[[2], [3]]))
    source, options = save(RELU.format("N"), "net.onnx"), CompileOptions(dynamic_batch_size=(2, 3), **options)
    assert npu.push(source, compile=options, images=TORCHVISION).check == "passed"
    assert_close(npu.run("net", {"x": np.stack([FRAME] * 3)})[Y][2:], without_aipp(FRAME, TORCHVISION))


@pytest.mark.parametrize(("batch", "aipp"), [("N", {"x": 1000}), ("N", {}), (3, {})])
def test_generated_samples_for_an_om_with_gears_are_in_a_gear(save, tmp_path, batch, aipp):
    model = om(tmp_path / "net.om", (None, 3, 4, 6), gears=[[3], [5]], dynamic_aipp=aipp)
    reference = make_reference(model, source=save(RELU.format(batch)))
    assert {sample["x"].shape for sample in reference.inputs} == {(3, 4, 6, 3) if aipp else (3, 3, 4, 6)}


@pytest.mark.parametrize("kind", ["image_size", "dims"])
def test_so_is_the_sample_of_an_om_that_has_no_source(tmp_path, kind):
    model = om(tmp_path / "net.om", (1, 3, None, None), gears=[[2, 5], [4, 6]], gear_kind=kind, dynamic_aipp={})
    assert [sample["x"].shape for sample in make_reference(model).inputs] == [(1, 3, 2, 5)]


def test_a_compiled_model_with_several_inputs_keeps_the_normalization(building, npu, save, tmp_path):
    inputs = [TensorSpec("k", "float32", (1, 4)), *(TensorSpec(name, "float32", SHAPE) for name in "xz")]
    outputs = [TensorSpec(f"Relu:0:{spec.name}2", "float32", spec.shape) for spec in inputs]
    options = building(om(tmp_path / "built.om", inputs=inputs, outputs=outputs, dynamic_aipp={"x": 72, "z": 99}))
    source = save(
        "g (float[1, 4] k, float[1, 3, 4, 6] x, float[1, 3, 4, 6] z) => (float[1, 4] k2, float[1, 3, 4, 6] x2, "
        "float[1, 3, 4, 6] z2) { k2 = Relu(k)  x2 = Relu(x)  z2 = Relu(z) }"
    )
    edgehaul.compile(source, tmp_path / "net.om", CompileOptions(**options), images=CAFFE)
    assert npu.push(tmp_path / "net.om", source=source).check == "passed"
    answers = npu.run("net", {"k": np.ones((1, 4), np.float32), "x": FRAME[None], "z": 255 - FRAME[None]})
    assert_close(answers["Relu:0:x2"], without_aipp(FRAME, CAFFE))
    assert_close(answers["Relu:0:z2"], without_aipp(255 - FRAME, CAFFE))
