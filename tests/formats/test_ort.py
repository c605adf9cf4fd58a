"""The header of an `.ort` file, and what a device makes of it."""

import random
import struct
from dataclasses import replace

import numpy as np
import pytest

from edgehaul.cli.views.headers import show_header
from edgehaul.compiler.formats.ort import write_ort
from edgehaul_agent.backends import import_backend
from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats import OrtHeader, read_header
from edgehaul_core.formats.binary.flatbuffer import root_table
from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.preflight import require_runnable
from support.backends import running
from support.models import X, convolutional, counting, scaling


def flat(source, name="model.bin"):
    write_ort(source, source.with_name(name))
    return source.with_name(name)


def test_it_is_known_by_content_and_described(tmp_path, capsys):
    source = convolutional(tmp_path / "net.onnx")
    header, original = read_header(flat(source)), read_header(source)
    assert isinstance(header, OrtHeader)
    assert (header.inputs, header.outputs) == (original.inputs, original.outputs)
    assert (header.format, header.ir_version, header.node_count) == ("ort", 8, 3)
    assert header.opsets == {"ai.onnx": 17, "com.microsoft": 1}
    assert header.operators == ("Conv", "GlobalAveragePool", "com.microsoft:FusedConv")
    assert header.weight_bytes == original.weight_bytes
    show_header(header)
    assert f"format version  {header.format_version}" in capsys.readouterr().out


def test_subgraphs_scalars_and_free_dimensions(tmp_path, save):
    looping = read_header(flat(counting(tmp_path / "loop.onnx")))
    assert {"Loop", "Add"} <= set(looping.operators)
    assert (looping.node_count, looping.inputs[0].shape) == (1, ())
    free = save("g (float[n, ?, 0] a, float[] b) => (float[] y) { y = Add(a, b) }")
    assert [spec.shape for spec in read_header(flat(free)).inputs] == [("n", None, 0), None]


def test_only_the_domains_in_use_count_and_maps_are_named(tmp_path, data):
    write_ort(data / "onnx/logreg_iris_zipmap.onnx", tmp_path / "iris.ort")
    header = read_header(tmp_path / "iris.ort")
    assert header.opsets == {"ai.onnx.ml": 1}
    assert header.outputs[1].dtype == "sequence<map<int64,float32>>"


def test_a_truncated_file_is_named(tmp_path):
    path = flat(convolutional(tmp_path / "net.onnx"))
    whole = path.read_bytes()
    for size in [*range(8, len(whole), 211), len(whole) - 24]:
        path.write_bytes(whole[:size])
        with pytest.raises(CorruptModelError, match=r"model\.bin is truncated"):
            read_header(path)


def test_damage_is_an_expected_error_or_goes_unseen(tmp_path):
    path = flat(counting(tmp_path / "loop.onnx"))
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        for _ in range(4):
            damaged[rng.randrange(8, len(whole))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            read_header(path)
        except (CorruptModelError, UnsupportedModelError):
            refused += 1
    assert refused > 30


def test_shared_offsets_cannot_make_a_walk_endless(tmp_path):
    # Each table holds a vector that names the next table twice.
    levels = [struct.pack("<iIIII", 8 + 20 * level, 4, 2, 8, 4) for level in range(60)]
    path = tmp_path / "tree.bin"
    path.write_bytes(struct.pack("<IHHHH", 12, 6, 8, 4, 0) + b"".join(levels) + struct.pack("<iII", 1208, 4, 0))

    def leaves(table):
        return sum(map(leaves, table.tables(0))) or 1

    with open_source(path) as source, pytest.raises(CorruptModelError, match="over and over"):
        leaves(root_table(source))


@pytest.mark.parametrize("name", ["main.ort", "misnamed.onnx", "bare"])
def test_the_cpu_back_end_runs_it_under_any_name(tmp_path, name):
    path = flat(scaling(tmp_path / "net.onnx", 2), name)
    with running("cpu", path) as (model, description):
        assert description.format == "ort"
        np.testing.assert_array_equal(model.run({"x": X})["y"], 2 * X)


def test_an_onnx_file_may_be_called_ort(tmp_path):
    path = scaling(tmp_path / "net.onnx", 2).rename(tmp_path / "net.ort")
    with running("cpu", path) as (_, description):
        assert description.format == "onnx"


def test_preflight_holds_it_to_the_runtimes_limits(tmp_path):
    header = read_header(flat(scaling(tmp_path / "net.onnx", 2)))
    here = import_backend("cpu").probe(DeviceSettings())
    assert here.max_ort_format_version == header.format_version
    require_runnable(header, replace(here, max_ir_version=7))
    refusals = {
        "reads at most 5": replace(here, max_ort_format_version=5),
        "opset 17": replace(here, max_opsets={"ai.onnx": 16}),
        "--backend cpu": Capabilities("ascend-sim", ("om",), "a simulator"),
    }
    for reason, capabilities in refusals.items():
        with pytest.raises(UnsupportedModelError, match=reason):
            require_runnable(header, capabilities)
