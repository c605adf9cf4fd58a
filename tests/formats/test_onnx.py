import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.onnx.descriptors import element_type
from edgehaul_core.tensors import TensorSpec
from support.om_files import field, varint

FLOAT = TensorProto.FLOAT
X = helper.make_tensor_value_info("x", FLOAT, [1])


@pytest.fixture
def read(tmp_path):
    def read_model(model):
        (tmp_path / "net").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return read_header(tmp_path / "net")

    return read_model


def model_of(nodes=(), inputs=(X,), outputs=(X,), **graph):
    return helper.make_model(helper.make_graph(nodes, "net", inputs, outputs, **graph))


def all_nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def spec_of(value):
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "str")
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)


def test_every_real_model_reads_as_the_onnx_package_reads_it(data):
    paths = sorted(data.rglob("*.onnx"))
    assert len(paths) > 25
    for path in paths:
        header, model = read_header(path), onnx.load(path, load_external_data=False)
        graph = model.graph
        weights = {tensor.name for tensor in graph.initializer}
        nodes = all_nodes([*graph.node, *(node for function in model.functions for node in function.node)])
        operators = {f"{node.domain}:{node.op_type}".removeprefix("ai.onnx:").lstrip(":") for node in nodes}
        assert (header.format, header.name, header.size_bytes) == ("onnx", graph.name, path.stat().st_size)
        assert (header.ir_version, header.node_count) == (model.ir_version, len(graph.node)), path
        assert header.opsets == {opset.domain or "ai.onnx": opset.version for opset in model.opset_import}, path
        assert header.producer == f"{model.producer_name} {model.producer_version}".strip(), path
        assert header.operators == tuple(sorted(operators)), path
        assert header.inputs == tuple(spec_of(value) for value in graph.input if value.name not in weights), path
        assert header.weights_listed_as_inputs == tuple(v.name for v in graph.input if v.name in weights), path
        for spec, value in zip(header.outputs, graph.output, strict=True):
            assert spec == spec_of(value) if value.type.HasField("tensor_type") else "<" in spec.dtype, path


@pytest.mark.parametrize("name", ["mnist_cntk.onnx", "kws_int8_qdq.onnx", "mnist_external/mnist.onnx"])
def test_weight_bytes_are_those_of_the_arrays(data, name):
    graph = onnx.load(data / "onnx" / name).graph
    constants = [item.t for node in graph.node for item in node.attribute if item.HasField("t")]
    arrays = map(numpy_helper.to_array, [*graph.initializer, *constants])
    assert read_header(data / "onnx" / name).weight_bytes == sum(array.nbytes for array in arrays)


def test_a_model_from_before_opsets_is_inspected(data):
    header = read_header(data / "onnx" / "superres_espcn.onnx")
    assert (header.ir_version, header.opsets) == (1, {})


def test_type_names_are_numpys():
    for number in range(1, TensorProto.INT4 + 1):
        assert element_type(number).name == helper.tensor_dtype_to_np_dtype(number).name.replace("object", "str")


@pytest.mark.parametrize(
    ("shape", "expected"), [(None, None), ([], ()), (["batch", None, -1, 0, 3], ("batch", None, None, 0, 3))]
)
def test_shapes(read, shape, expected):
    value = helper.make_tensor_value_info("x", TensorProto.STRING, shape)
    assert read(model_of(inputs=[value])).inputs == (TensorSpec("x", "str", expected),)


def test_values_that_are_not_tensors_are_described(read):
    tensor = helper.make_tensor_type_proto(FLOAT, [2])
    scores = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, tensor))
    sparse = helper.make_sparse_tensor_type_proto(FLOAT, [2])
    kinds = {
        "sequence<map<int64,float32>>": scores,
        "optional<float32>": helper.make_optional_type_proto(tensor),
        "sparse<float32>": sparse,
        "undefined": onnx.TypeProto(),
    }
    header = read(model_of(outputs=[helper.make_value_info("y", kind) for kind in kinds.values()]))
    assert header.outputs == tuple(TensorSpec("y", dtype, (2,) if "optional" in dtype else None) for dtype in kinds)


def test_branches_and_functions_count_towards_operators_and_weights(read):
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.zeros(3, "f4")))
    branch = helper.make_graph([constant], "branch", [], [], [numpy_helper.from_array(np.zeros(2, "i8"), "x")])
    model = model_of([helper.make_node("If", [], [], then_branch=branch), helper.make_node("F", [], [], domain="my")])
    model.functions.append(helper.make_function("my", "F", [], [], [helper.make_node("Abs", [], [])], []))
    header = read(model)
    assert (header.operators, header.functions) == (("Abs", "Constant", "If", "my:F"), ("my:F",))
    assert (header.node_count, header.weight_bytes, header.weights_listed_as_inputs) == (2, 28, ())


def test_a_subgraph_is_found_behind_long_unpacked_lists(read):
    node = helper.make_node("Trees", [], [], a=[0.5] * 9000, b=list(range(-5, 9000)), c=["LEAF", "x" * 40] * 900)
    for index, attribute in enumerate(node.attribute):
        attribute.graphs.append(helper.make_graph([helper.make_node(f"Op{index}", [], [])], "g", [], []))
    assert read(model_of([node])).operators == ("Op0", "Op1", "Op2", "Trees")


def test_fields_may_come_in_any_order_and_in_pieces(read):
    content = field(8, field(2, 17)) + field(7, field(2, "net")) + field(7, field(11, X.SerializeToString()))
    header = read(content + field(1, 8))
    assert (header.name, header.ir_version, header.opsets) == ("net", 8, {"ai.onnx": 17})
    assert header.inputs == (spec_of(X),)


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3", "ET12"])
def test_a_producer_is_not_taken_for_a_signature(read, producer):
    assert read(helper.make_model(model_of().graph, producer_name=producer)).producer == producer


def test_odd_names_are_safe_to_show(read):
    graph = field(2, b"\x1b[2J\xff") + field(11, field(1, b"a\n\xfe"))
    header = read(field(1, 8) + field(7, graph) + field(8, field(2, 17)))
    assert (header.name, header.inputs[0].name) == (r"\x1b[2J\xff", "a\n\\xfe")


def test_a_cut_anywhere_is_called_truncation(read):
    content = model_of([helper.make_node("Relu", ["x"], ["y"])]).SerializeToString()
    for size in range(1, len(content)):
        with pytest.raises(CorruptModelError, match="truncated"):
            read(content[:size])


@pytest.mark.parametrize("tail", [b"\n", b"\0\0\0", b"junk"])
def test_appended_bytes_are_counted(read, tail):
    with pytest.raises(CorruptModelError, match=f"has {len(tail)} trailing bytes"):
        read(model_of().SerializeToString() + tail)


def nested(levels, innermost, wrap):
    for _ in range(levels):
        innermost = wrap(innermost)
    return innermost


@pytest.mark.parametrize(
    ("graph", "limit"),
    [
        (nested(2000, b"", lambda inner: field(1, field(5, field(6, inner)))), "32 levels of nested graphs"),
        (
            field(11, field(2, nested(2000, b"", lambda inner: field(4, field(1, inner))))),
            "32 levels of nested types",
        ),
        (field(5, field(1, b"\x7f" * 65)), "64 dimensions"),
        (field(11, field(2, field(1, field(2, field(1, b"") * 65)))), "64 dimensions"),
        (field(2, "n" * 65537), "65536 bytes in one name"),
        (field(11, b"") * 100_001, "100000 items"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_stated(read, graph, limit):
    with pytest.raises(UnsupportedModelError, match=f"limit of {limit}"):
        read(field(1, 8) + field(7, graph) + field(8, field(2, 17)))


def test_two_gigabytes_of_weights_stay_in_the_file(tmp_path):
    size_bytes = 2 * 10**9
    opening = field(1, size_bytes) + field(2, TensorProto.UINT8) + b"\x4a" + varint(size_bytes)
    for tag in (b"\x2a", b"\x3a"):
        opening = tag + varint(len(opening) + size_bytes) + opening
    with (tmp_path / "big").open("wb") as file:
        file.write(field(1, 8) + opening)
        file.seek(size_bytes, 1)
        file.write(field(8, field(2, 17)))
    tracemalloc.start()
    try:
        assert read_header(tmp_path / "big").weight_bytes == size_bytes
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
        (tmp_path / "big").unlink()
