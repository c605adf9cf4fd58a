"""Parts of the format that no available file shows."""

import struct

import pytest

from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats import Aipp, Gears, read_header
from edgehaul_core.tensors import TensorSpec
from support.om_files import Graph, container, om_bytes

either_spelling = pytest.mark.parametrize("compressed", [False, True])


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (tmp_path / "net.om").write_bytes(content)
        return read_header(tmp_path / "net.om")

    return read_bytes


def file_of(graph, **attributes):
    return container([[(0, graph.model_def(attributes=attributes))]])


def patched(content, offset, layout, value):
    altered = bytearray(content)
    struct.pack_into(layout, altered, offset, value)
    return bytes(altered)


@pytest.mark.parametrize("generation", "ABC")
def test_each_generation_gives_back_what_was_written(read, generation):
    inputs = (TensorSpec("ids", "int64", (2, 3), "ND", 48), TensorSpec("gain", "float16", (), "ND", 2))
    outputs = (TensorSpec("Top_1:0:y", "bool", (5,), "NCHW", 5),)
    name = "a name longer than the 31 bytes of the header"
    header = read(om_bytes(generation=generation, name=name, soc="Ascend910B", inputs=inputs, outputs=outputs))
    assert (header.generation, header.name, header.soc) == (generation, name, "Ascend910B")
    assert (header.inputs, header.outputs) == (inputs, outputs)


@pytest.mark.parametrize("generation", "BC")
def test_the_first_of_several_models_gives_the_interface(read, generation):
    content = om_bytes(generation=generation, model_count=3)
    header = read(content)
    assert (header.model_count, header.dynamic_shape, header.inputs[0].name) == (3, True, "x")
    assert [part.model_index for part in header.partitions] == [0, 0, 1, 2]
    assert header.partitions[-1].offset_bytes + header.partitions[-1].size_bytes == len(content)


def test_gaps_and_unknown_partitions_are_passed_over(read):
    graph = Graph()
    graph.add("x", "Data", inputs=[graph.tensor("int8", [3])])
    header = read(container([[(99, b"new"), (0, graph.model_def())]], gap_bytes=13))
    assert [part.type_name for part in header.partitions] == ["UNKNOWN", "MODEL_DEF"]
    assert header.inputs == (TensorSpec("x", "int8", (3,), "ND", 3),)


def test_nothing_past_the_header_of_an_encrypted_model_is_read(read):
    header = read(om_bytes(encrypted=True, name="secret")[:256] + b"\xa5" * 99)
    assert (header.encrypted, header.name, header.format_version) == (True, "secret", "0x20000000")
    assert (header.inputs, header.outputs, header.partitions, header.soc) == ((), (), (), None)


def test_phone_models_are_marked(read):
    assert read(om_bytes(hiai=True)).hiai
    assert read(om_bytes(generation="A", soc=None, attributes={"target_type": "LITE"})).hiai
    assert not read(om_bytes(generation="A", soc=None)).hiai
    assert not read(patched(om_bytes(), 82, "B", 3)).hiai


def test_external_weights_are_noticed(read):
    assert read(om_bytes(external_weights=True)).external_weights


def test_the_host_is_required_only_when_the_header_says_so(read):
    content = om_bytes(attributes={"host_env_os": "linux", "host_env_cpu": "aarch64"})
    assert read(content).required_host is None
    assert read(patched(content, 192, "B", 1)).required_host == "linux/aarch64"


@either_spelling
def test_static_aipp_takes_fewer_bytes_than_its_shape(read, compressed):
    image = TensorSpec("image", "uint8", (1, 4, 8, 3))
    header = read(om_bytes(inputs=[image], static_aipp=True, compressed=compressed))
    assert header.inputs == (TensorSpec("image", "uint8", (1, 4, 8, 3), "NHWC", 48),)
    assert header.aipp == (Aipp("image", "static_aipp", "YUV420SP_U8", 8, 4, (1, 6, 8, 1)),)


@either_spelling
def test_gears_leave_dimensions_free_and_hide_their_input(read, compressed):
    header = read(
        om_bytes(
            inputs=[TensorSpec("x", "float32", (1, None, None))],
            outputs=[TensorSpec("A:0:y", "float32", (None, None, 2)), TensorSpec("B:0:z", "int32", (7,))],
            gears=[(2, 3), (4, 5)],
            gear_kind="image_size",
            compressed=compressed,
        )
    )
    assert header.gears == Gears("image_size", ((2, 3), (4, 5)), ("x",))
    assert header.inputs == (TensorSpec("x", "float32", (1, None, None), "ND", 80),)
    assert [(spec.shape, spec.size_bytes) for spec in header.outputs] == [((None, None, 2), 160), ((7,), 28)]


@either_spelling
def test_inputs_are_ordered_by_their_index(read, compressed):
    graph = Graph(compressed=compressed)
    for name, index in (("second", 1), ("first", 0)):
        graph.add(name, "Data", inputs=[graph.tensor("int8", [1])], attributes={"index": index})
    assert [spec.name for spec in read(file_of(graph)).inputs] == ["first", "second"]


def test_free_dimensions_and_ranks_have_no_size(read):
    outputs = [TensorSpec("A:0:y", "float32", (None, 2)), TensorSpec("B:0:z", "float32", None)]
    header = read(om_bytes(outputs=outputs))
    assert [(spec.shape, spec.size_bytes) for spec in header.outputs] == [((None, 2), None), (None, None)]


@pytest.mark.parametrize(
    ("given", "sources", "name"),
    [(["top"], [("conv", 2)], "top:2"), ([], [("conv", 2)], "output_0_conv_2"), (["a", "b"], [], "output_0")],
)
def test_outputs_are_named_as_the_loader_names_them(read, given, sources, name):
    graph = Graph()
    graph.add("out", "NetOutput", inputs=[graph.tensor("float32", [1])], sources=sources)
    assert read(file_of(graph, attr_model_out_nodes_name=given)).outputs[0].name == name


def test_special_sizes_tiled_layouts_and_rare_types(read):
    graph = Graph()
    special = graph.tensor("uint8", [4], attributes={"_special_input_size": 11, "_special_output_size": 12})
    graph.add("x", "Data", inputs=[graph.tensor("uint8", [4], size_bytes=4)], outputs=[special])
    tiled = graph.tensor("float16", [1, 2, 3, 4], "FRACTAL_Z:2")
    graph.add("out", "NetOutput", inputs=[special, tiled, graph.tensor(28, [3]), graph.tensor(200, [3])])
    header = read(file_of(graph))
    assert [spec.size_bytes for spec in header.inputs + header.outputs] == [11, 12, 48, 2, None]
    assert (header.outputs[1].shape, header.outputs[1].layout) == ((3, 4, 2, 1), "HWCN")
    assert [spec.dtype for spec in header.outputs[2:]] == ["int4", "unknown(200)"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (om_bytes()[:100], "truncated: it holds 100 of its header's 256 bytes"),
        (om_bytes()[:-1], r"truncated: it declares \d+ payload bytes"),
        (om_bytes() + b"\0\0", "has 2 trailing bytes"),
        (patched(om_bytes(), 4, "<I", 512), "a header of 512 bytes"),
        (patched(om_bytes(), 156, "<I", 2**32 - 1), "declares 4294967295 models but holds 1"),
        (patched(om_bytes(model_count=3), 156, "<I", 2), "trailing bytes after its last model"),
        (patched(om_bytes(), 256, "<I", 2**32 - 1), "declares 4294967295 partitions"),
        (patched(om_bytes(), 256, "<I", 0), "declares 0 partitions"),
        (patched(om_bytes(), 280, "<Q", 2**64 - 1), "a partition of model 0 ends at byte"),
        (container([[(1, b"weights")]]), "no partition that describes the model"),
        (container([[(0, b"")]]), "neither inputs nor outputs"),
        (om_bytes(attributes={"attr_name_enum": ["one"]}), "attribute name 130 of 1"),
        (om_bytes(gears=[(1,)], attributes={"attr_value_enum": []}), r"attribute value \d of 0"),
        (om_bytes(memory_bytes=-1), "memory_size is -1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_described(read, content, message):
    with pytest.raises(CorruptModelError, match=f"net.om .*{message}"):
        read(content)


def test_a_later_format_version_and_a_bundle_are_unsupported(read):
    with pytest.raises(UnsupportedModelError, match="format version 0x30000000"):
        read(patched(om_bytes(), 8, "<I", 0x30000000))
    with pytest.raises(UnsupportedModelError, match="bundle"):
        read(patched(container([[(24, b"models")]]), 82, "B", 5))
