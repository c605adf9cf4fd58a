"""The `ascend` back end against the stand-in for AscendCL, in this process."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from edgehaul import InvalidInputError, UnsupportedModelError
from edgehaul_agent.backends.ascend.library import open_runtime
from edgehaul_core.errors import BackendError, EdgehaulError, OutOfMemoryError
from edgehaul_core.formats import read_header
from edgehaul_core.tensors import TensorSpec
from support.ascend import ROUND_TO_FLOAT16, SPARSE_OUTPUTS, install_stand_in
from support.backends import running
from support.om_files import OUTPUT, write_om

Y = OUTPUT.name


def relu(shape, size_bytes=None, **options):
    inputs, outputs = [TensorSpec("x", "float32", shape, None, size_bytes)], [TensorSpec(Y, "float32", shape)]
    return {"inputs": inputs, "outputs": outputs, **options}


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 2


# A model, the shapes that it takes, and one that it does not.
STYLES = {
    "fixed": (relu((1, 4)), [(1, 4)], None),
    "batch": (relu((None, 4), gears=[[1], [4]]), [(4, 4), (1, 4)], (2, 4)),
    "image_size": (
        relu((1, None, None), gears=[[2, 3], [4, 6]], gear_kind="image_size"),
        [(1, 2, 3), (1, 4, 6)],
        (1, 3, 2),
    ),
    "dims": (relu((None, 2, None), gears=[[1, 8], [3, 2]], gear_kind="dims"), [(3, 2, 2), (1, 2, 8)], (3, 2, 8)),
    "range": (relu((None, 4), 128), [(2, 4), (8, 4)], (9, 4)),
    "unbounded": (relu((None, None)), [(2, 3), (5, 7)], (0, 3)),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    return lambda name="cann", **options: install_stand_in(tmp_path / name, monkeypatch, **options)


@contextmanager
def cleanly(stand_in, path):
    with running("ascend", stand_in.learn(path)) as loaded:
        yield loaded
    (record,) = stand_in.records()
    assert (record.violations, record.held) == ([], 0)


def assert_relu(model, shape):
    np.testing.assert_array_equal(model.run({"x": ramp(*shape)})[Y], np.maximum(ramp(*shape), 0), strict=True)


@pytest.mark.parametrize("machine", [{}, {"on_chip": True}, {"layout": "old"}], ids=["card", "board", "old"])
@pytest.mark.parametrize("style", STYLES)
def test_every_style_of_shape_runs_and_a_wrong_shape_leaves_the_model_usable(install, tmp_path, style, machine):
    options, shapes, wrong = STYLES[style]
    stand_in, path = install(**machine), write_om(tmp_path / "net.om", **options)
    with cleanly(stand_in, path) as (model, description):
        assert [(spec.name, spec.shape) for spec in description.inputs + description.outputs] == [
            (spec.name, spec.shape) for spec in options["inputs"] + options["outputs"]
        ]
        allocations = stand_in.records()[0].calls.count("aclrtMalloc")
        for shape in shapes * 2:
            if wrong:
                with pytest.raises(InvalidInputError, match=r"no gear for x.*It was built for|range"):
                    model.run({"x": ramp(*wrong)})
            assert_relu(model, shape)
        # Only an input with no upper limit grows, and only for a shape larger than any before.
        later = stand_in.records()[0].calls.count("aclrtMalloc") - allocations
        assert later == 0 if style != "unbounded" else later <= 3


def test_inputs_must_agree_on_the_batch(install, tmp_path):
    inputs = [TensorSpec("x", "float32", (None, 4)), TensorSpec("mask", "int64", (None,))]
    path = write_om(tmp_path / "net.om", **{**STYLES["batch"][0], "inputs": inputs})
    with cleanly(install(), path) as (model, _):
        with pytest.raises(InvalidInputError, match=r"x \[4, 4\], mask \[1\].*batch size \[1\] or \[4\]"):
            model.run({"x": ramp(4, 4), "mask": np.ones(1, np.int64)})
        assert model.run({"x": ramp(4, 4), "mask": np.ones(4, np.int64)})[Y].shape == (4, 4)


def test_gears_of_dimensions_cover_only_the_inputs_that_atc_was_told_of(install, tmp_path):
    options = STYLES["dims"][0]
    inputs = [*options["inputs"], TensorSpec("scale", "float32", (1, 5))]
    path = write_om(tmp_path / "net.om", **{**options, "inputs": inputs}, gear_order=["x"])
    with cleanly(install(), path) as (model, _):
        assert model.run({"x": ramp(3, 2, 2), "scale": ramp(1, 5)})[Y].shape == (3, 2, 2)


@pytest.mark.parametrize("on_chip", [False, True], ids=["card", "board"])
@pytest.mark.parametrize("style", ["fixed", "batch", "range"])
def test_an_output_that_is_written_in_part_holds_nothing_of_earlier_requests(install, tmp_path, style, on_chip):
    options, shapes, _ = STYLES[style]
    path = write_om(tmp_path / "net.om", **options, weights=SPARSE_OUTPUTS)
    with cleanly(install(on_chip=on_chip), path) as (model, _):
        for shape in shapes:
            assert (model.run({"x": np.full(shape, 7, np.float32)})[Y] == 7).all()
            assert_relu(model, shape)


@pytest.mark.parametrize("style", [*STYLES, "dynamic_aipp"])
def test_whichever_call_fails_all_is_released_and_the_device_is_reset_once(install, tmp_path, caplog, style):
    options, shapes, _ = STYLES.get(style) or (relu((1, 3, 2, 2), dynamic_aipp={"x": 12}), [], None)
    path = write_om(tmp_path / "net.om", **options)

    def life(nth):
        stand_in, error = install(f"cann{nth}"), None
        stand_in.learn(path)
        stand_in.fail("*", nth=nth)
        caplog.clear()
        try:
            with running("ascend", path) as (model, _):
                for shape in shapes:
                    assert_relu(model, shape)
                if style == "dynamic_aipp":
                    assert (model.run({"x": np.full((1, 2, 2, 3), 255, np.uint8)})[Y] == 1).all()
        except EdgehaulError as raised:
            error = raised
        if nth > 1:
            open_runtime().finalise()
        return stand_in.records()[0], error

    whole, error = life(10**6)
    assert error is None and whole.calls[-2:] == ["aclrtResetDevice", "aclFinalize"]
    for nth, function in enumerate(whole.calls, 1):
        record, error = life(nth)
        was_set = nth > whole.calls.index("aclrtSetDevice") + 1
        outcome = (record.failed, record.violations, record.held, record.calls.count("aclrtResetDevice"))
        assert outcome == ([function], [], 0, was_set)
        # The others return no status.
        if not any(word in function for word in ("DataType", "Format", "NumInputs", "SizeByIndex", "yTensorDesc")):
            said = f"{error} {caplog.text}"
            assert function in said and "EZ9999: the stand-in was told to fail" in said


@pytest.mark.parametrize("name", ["a3c_pong_v1", "vanillacnn_2021", "vae_tf", "minifasnet_v2", "nanotrack_head_310b"])
def test_a_real_model_has_its_headers_descriptors(install, data, name):
    header = read_header(path := data / f"om/{name}.om")
    with cleanly(install(soc=header.soc or "Ascend310"), path) as (model, description):
        assert (description.inputs, description.outputs) == (header.inputs, header.outputs)
        outputs = model.run({spec.name: np.full(spec.buffer_shape, 3, spec.dtype) for spec in header.inputs})
        assert [(name, array.shape) for name, array in outputs.items()] == [(s.name, s.shape) for s in header.outputs]
        assert description.provider == "AscendCL 1.13.0 of CANN stand-in"


def test_static_aipp_takes_the_images_bytes(install, tmp_path):
    image = TensorSpec("x", "uint8", (1, 2, 2, 3))
    path = write_om(tmp_path / "net.om", inputs=[image], outputs=[TensorSpec(Y, "float32", (6,))], static_aipp=True)
    with cleanly(install(), path) as (model, _):
        assert model.run({"x": np.arange(6, dtype=np.uint8)})[Y].tolist() == [0, 1, 2, 3, 4, 5]


def test_static_aipp_for_yuv_with_gears_is_refused(install, tmp_path):
    install()
    images = [TensorSpec("x", "uint8", (None, 2, 2, 3))]
    geared = write_om(tmp_path / "geared.om", inputs=images, static_aipp=True, gears=[[1], [2]])
    with pytest.raises(UnsupportedModelError, match=r"YUV420SP_U8.*fixed shape"), running("ascend", geared):
        pass


def test_external_weights_are_found_beside_the_model(install, tmp_path):
    stand_in, path = install(), write_om(tmp_path / "net.om", external_weights=True)
    with pytest.raises(UnsupportedModelError, match="folder named weight"), running("ascend", path):
        pass
    (tmp_path / "weight").mkdir()
    (tmp_path / "weight/weight_0").write_bytes(bytes(8))
    with cleanly(stand_in, path) as (model, _):
        assert_relu(model, (1, 4))


def test_the_stand_in_rounds_to_float16_on_request(install, tmp_path):
    x = np.full((1, 4), 1 / 3, np.float32)
    with cleanly(install(), write_om(tmp_path / "net.om", weights=ROUND_TO_FLOAT16)) as (model, _):
        np.testing.assert_array_equal(model.run({"x": x})[Y], x.astype(np.float16))


def test_the_stand_in_notices_a_faulty_caller(install):
    stand_in = install()
    acl, context, address, host = open_runtime(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(9)
    acl.call("aclrtSetDevice", 0)
    acl.call("aclrtCreateContext", context, 0)
    acl.call("aclrtMalloc", address, 8, 0)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(acl.raw, "aclrtMemcpy", address, 8, host, 8, 1).result() == 107002
    assert acl.raw("aclrtMemcpy", host, 9, address, 9, 2) and acl.raw("aclrtMemcpy", address, 8, host, 8, 3)
    with (stand_in.root / "peeked").open("wb") as file:
        assert ctypes.CDLL(None).write(file.fileno(), address, 8) == -1
    assert acl.raw("aclrtResetDevice", 0)
    (record,) = stand_in.records()
    assert (len(record.violations), record.held) == (4, 2)
    acl.call("aclrtFree", address)
    acl.call("aclrtDestroyContext", context)


@pytest.mark.field_report("k2-fsa/sherpa-onnx#3512")
def test_a_thread_that_did_not_load_the_model_can_run_it(install, tmp_path):
    with cleanly(install(), write_om(tmp_path / "net.om")) as (model, _), ThreadPoolExecutor(1) as other:
        other.submit(assert_relu, model, (1, 4)).result()


@pytest.mark.field_report("opendatalab/MinerU#2547")
def test_a_runtime_that_another_library_initialised_is_used(install, tmp_path):
    stand_in = install()
    assert ctypes.CDLL(str(stand_in.root / "lib64/libascendcl.so")).aclInit(None) == 0
    with cleanly(stand_in, write_om(tmp_path / "net.om")) as (model, _):
        assert_relu(model, (1, 4))


@pytest.mark.field_report("Ascend/samples#22")
@pytest.mark.parametrize(
    ("function", "code", "kind", "meaning"),
    [
        ("aclmdlExecute", 507011, BackendError, "the model failed to execute"),
        ("aclmdlExecute", 599999, BackendError, "a device fault"),
        ("aclrtMalloc", 207001, OutOfMemoryError, "device memory could not be allocated"),
    ],
)
def test_an_error_gives_the_codes_meaning_and_the_runtimes_message(install, tmp_path, function, code, kind, meaning):
    stand_in = install()
    stand_in.fail(function, code)
    with pytest.raises(kind) as raised, cleanly(stand_in, write_om(tmp_path / "net.om")) as (model, _):
        model.run({"x": ramp(1, 4)})
    assert raised.value.message == f"{function} failed with {code} ({meaning}): EZ9999: the stand-in was told to fail"
