"""Files that the vendor's compilers wrote."""

import dataclasses
import json
import struct

import pytest

from edgehaul_core.errors import CorruptModelError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.formats.om.container import read_file_header
from edgehaul_core.formats.om.graph import ModelDef

GENERATIONS = {
    "a3c_pong_v1.om": "A",
    "hiai_aipp_dynamic.om": "A",
    "hiai_relu.om": "A",
    "modelbox_2d_2048.om": "A",
    "vanillacnn_2021.om": "A",
    "minifasnet_v2.om": "B",
    "nanotrack_head_ss928.om": "B",
    "vae_tf.om": "B",
    "nanotrack_head_310b.om": "C",
}
ENCRYPTED_BY_APPLICATION = "modelbox_2d_2048_en.om"


@pytest.fixture
def expected(data):
    return json.loads((data / "om" / "expected.json").read_text())


def as_expected(path):
    """Everything that is read from the file, in the terms of expected.json."""
    header = read_header(path)
    with open_source(path) as source:
        stored = read_file_header(source)
        model = ModelDef(source, next(part for part in header.partitions if part.type == 0))
        target_type = model.attributes.text("target_type")
    raw = {**dataclasses.asdict(stored), "version": header.format_version}
    raw["checksum_zero"] = not any(raw.pop("checksum"))
    found = {
        "name": header.name,
        "header": raw,
        "table_bits": stored.table_bits,
        "partitions": [
            [
                {"type": part.type, "file_offset": part.offset_bytes, "size": part.size_bytes}
                for part in header.partitions
                if part.model_index == index
            ]
            for index in range(header.model_count)
        ],
        "soc": header.soc,
        "atc_version": header.compiler_version,
        "framework": header.framework,
        "target_type": target_type,
        "memory_size": header.memory_bytes,
        "weight_size": header.weight_bytes,
        "attrs_compressed": model.compressed,
        "root_graph_ops": header.node_count,
        "inputs": [descriptor(spec) for spec in header.inputs],
        "outputs": [descriptor(spec) for spec in header.outputs],
    }
    for aipp in header.aipp:
        shape = list(aipp.buffer_shape)
        found["aipp"] = {"mode": aipp.mode, "input_format": aipp.image_format, "input_dims": shape}
    return found


def descriptor(spec):
    keys = ("name", "dtype", "shape", "format", "bytes")
    return dict(zip(keys, (spec.name, spec.dtype, list(spec.shape), spec.layout, spec.size_bytes), strict=True))


def test_no_expected_entry_goes_untested(expected):
    assert set(expected) == {*GENERATIONS, ENCRYPTED_BY_APPLICATION}


@pytest.mark.parametrize("name", GENERATIONS)
def test_every_expected_value_is_reproduced(data, expected, name):
    assert as_expected(data / "om" / name) == expected[name]


@pytest.mark.parametrize(("name", "generation"), GENERATIONS.items())
def test_generation_and_family_are_told_apart(data, name, generation):
    header = read_header(data / "om" / name)
    assert (header.format, header.generation, header.hiai) == ("om", generation, name.startswith("hiai"))
    assert not (header.encrypted or header.external_weights or header.gears or header.dynamic_shape)


def test_a_model_encrypted_by_its_application_is_named(data):
    with pytest.raises(CorruptModelError, match="an application has encrypted it"):
        read_header(data / "om" / ENCRYPTED_BY_APPLICATION)


@pytest.mark.parametrize("name", ["nanotrack_head_310b.om", "nanotrack_head_ss928.om"])
def test_descriptors_agree_with_the_compilers_own_table(data, name):
    header = read_header(data / "om" / name)
    (part,) = [part for part in header.partitions if part.type_name == "MODEL_INOUT_INFO"]
    table = (data / "om" / name).read_bytes()[part.offset_bytes :][: part.size_bytes]
    for spec in header.inputs + header.outputs:
        start = table.index(spec.name.encode() + struct.pack(f"<{len(spec.shape)}q", *spec.shape))
        assert struct.unpack_from("<Q", table, start - 32) == (spec.size_bytes,)


def test_compressed_attribute_names_are_restored(data):
    path = data / "om" / "nanotrack_head_310b.om"
    part = next(part for part in read_header(path).partitions if part.type == 0)
    with open_source(path) as source:
        ops = ModelDef(source, part).root_ops({"Data"})
        assert {op.name: op.attributes.integer("index") for op in ops} == {"input1": 0, "input2": 1}
        assert [op.outputs[0].attributes.text("origin_format") for op in ops] == ["NCHW", "NCHW"]
