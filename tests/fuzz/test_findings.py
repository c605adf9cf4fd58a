"""Inputs that once gave something other than a result or an expected failure."""

import json
import tracemalloc

import pytest

from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.transfer.messages import Offer

MODEL = File("model/main.onnx", "ab" * 32, 1)


def manifest_with(*paths, **changes):
    data = Manifest("net", "id", MODEL, "cpu", MODEL.path, (MODEL,)).to_data()
    data["files"] += [{**data["source"], "path": path} for path in paths]
    return Manifest.from_json(json.dumps(data | changes))


def test_an_integer_too_large_for_a_float_is_refused():
    with pytest.raises(UsageError, match="run_timeout_s cannot be 1000"):
        manifest_with(options={"run_timeout_s": 10**400})


def test_a_size_too_large_for_a_float_is_refused():
    with pytest.raises(UsageError, match="no valid SHA-256 digest and size"):
        manifest_with(files=[{"path": MODEL.path, "digest": MODEL.digest, "size_bytes": 10**400}])


@pytest.mark.parametrize("path", ["\ud800", "a/" * 3000 + "a"], ids=["half a character", "too long"])
def test_a_path_that_no_device_can_make_is_refused(path):
    with pytest.raises(UsageError, match="not a path inside a release"):
        manifest_with(path)


def test_deep_paths_cost_memory_by_their_length():
    tracemalloc.start()
    try:
        manifest = manifest_with(*(f"{number}/" + "a/" * 2000 + "a" for number in range(3)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert manifest.model_files == (MODEL,) and peak_bytes < 2**20


def test_a_file_cannot_be_a_folder_too_whatever_sorts_between_them():
    with pytest.raises(UsageError, match="one path to two files"):
        manifest_with("model", "model.txt")


def test_one_digest_cannot_have_two_sizes():
    with pytest.raises(UsageError, match="another size"):
        Offer((MODEL, File("copy", MODEL.digest, 2)))
