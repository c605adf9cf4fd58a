import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from edgehaul_core import errors
from edgehaul_core.manifest import CheckPlan, File, Manifest, RunOptions, Sample
from edgehaul_core.messages import CheckResult, Description, DeviceSettings, Release
from edgehaul_core.serialization import from_data, to_data
from edgehaul_core.tensor_bytes import from_raw, read_npz, to_raw, write_npz
from edgehaul_core.tensors import NUMERIC_DTYPES, TensorSpec, match_outputs
from edgehaul_core.wire import agent_pb2
from edgehaul_core.wire.convert import from_message, to_message
from edgehaul_core.wire.statuses import to_status

FILE = File("model/main.onnx", "a" * 64, 5)
MANIFEST = Manifest(
    "net", "id", FILE, "cpu", FILE.path, (FILE,), RunOptions(run_timeout_s=2.0), CheckPlan((Sample(FILE.path),))
)
DIMENSIONS = st.none() | st.integers(0, 2**62) | st.text(min_size=1)
SPECS = st.builds(TensorSpec, st.text(), st.just("float32"), st.none() | st.lists(DIMENSIONS).map(tuple))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(arrays.arrays(st.sampled_from(sorted(NUMERIC_DTYPES)), arrays.array_shapes(min_dims=0, min_side=0)))
def test_numbers_survive_the_raw_form(array):
    np.testing.assert_array_equal(from_raw("x", array.dtype.name, array.shape, to_raw(array)), array, strict=True)


@given(st.lists(st.text()))
def test_strings_survive_the_raw_form(items):
    assert from_raw("x", "str", [len(items)], to_raw(np.array(items, object))).tolist() == items


@given(st.sampled_from(["str", "int16", "object"]), st.lists(st.integers(-2, 2**63 - 1), max_size=3), st.binary())
def test_raw_bytes_fit_their_shape_or_are_refused(dtype, shape, data):
    with suppress(errors.InvalidInputError):
        assert to_raw(from_raw("x", dtype, shape, data)) == data


def test_an_archive_keeps_any_name_and_has_no_time_in_it(tmp_path):
    tensors = {"file": np.ones(2), "/a/b:0": np.array(["é"], object), "../x.npy": np.float32(1)[...]}
    write_npz(tmp_path / "a.npz", tensors)
    assert {name: array.tolist() for name, array in read_npz(tmp_path / "a.npz").items()} == {
        name: array.tolist() for name, array in tensors.items()
    }
    assert (tmp_path / "a.npz").read_bytes()[10:14] == b"\0\0\x21\0"  # Midnight on 1 January 1980.


@given(st.lists(SPECS, max_size=3).map(tuple))
def test_a_release_survives_the_wire_and_the_store(specs):
    description = Description("om", "n", specs, (), "cpu", "p", encrypted=False)
    release = Release(3, MANIFEST, DeviceSettings(), description, CheckResult("passed"), 1.5, "me")
    assert from_message(Release, to_message(agent_pb2.Release, release)) == release
    assert from_data(Release, json.loads(json.dumps(to_data(release)))) == release


@given(st.sampled_from(sorted(MANIFEST.to_data())), JSON)
def test_an_altered_manifest_is_read_or_refused(key, value):
    with suppress(errors.UsageError, errors.VersionMismatchError):
        assert Manifest.from_json(json.dumps({**MANIFEST.to_data(), key: value})).files == (FILE,)


@pytest.mark.parametrize("change", [{"schema": 2}, {"options": {"warp": 9}}])
def test_a_newer_manifest_is_refused_rather_than_half_obeyed(change):
    with pytest.raises(errors.VersionMismatchError, match="Upgrade"):
        Manifest.from_json(json.dumps({**MANIFEST.to_data(), **change}))


@pytest.mark.parametrize("path", ["../x", "/x", "a/../../x", "", "a//b", "a\0"])
def test_a_path_cannot_leave_its_release(path):
    with pytest.raises(errors.UsageError):
        replace(FILE, path=path)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "../x"},
        {"stand_in": "../x"},
        {"options": RunOptions(tuner_file="../x")},
        {"check": CheckPlan((Sample("../x"),))},
        {"check": CheckPlan((Sample(FILE.path, "../x"),))},
    ],
)
def test_a_manifest_names_only_its_own_files(change):
    with pytest.raises(errors.UsageError, match="not among its files"):
        replace(MANIFEST, **change)


def test_a_long_error_still_fits_in_a_status():
    _, details, metadata = to_status(errors.BackendError("é" * 9000, hint="é" * 9000))
    assert 3 * len(details.encode()) + 4 * len(metadata) // 3 < 8000
    assert type(errors.error_from_data(json.loads(metadata))) is errors.BackendError


def test_references_match_outputs_by_name_and_then_by_position():
    assert match_outputs(["B:0:b", "A:0:a"], ["a", "b"]) == {"a": "A:0:a", "b": "B:0:b"}
    assert match_outputs(["p", "q"], ["a", "b"]) == {"a": "p", "b": "q"}
    assert match_outputs(["p", "q"], ["a"]) is None


def test_a_private_error_crosses_processes_as_its_public_base():
    class PrivateError(errors.NotServingError):
        pass

    error = PrivateError("it is gone", hint="Wait.")
    assert type(errors.error_from_data(errors.error_to_data(error))) is errors.NotServingError
    assert to_status(error) == to_status(errors.NotServingError("it is gone", hint="Wait."))
