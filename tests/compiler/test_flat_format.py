"""Writing `.ort` files, and the tailoring info of a model."""

import numpy as np
import onnx
import pytest

from edgehaul.compiler.formats.ort import tailoring_info, write_ort
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.formats import read_header
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from support.models import convolutional, parse


def parsed(info, folder):
    """What the runtime's own build scripts make of it."""
    from onnxruntime.tools.reduced_build_config_parser import parse_config

    (folder / "config").write_text(info)
    return parse_config(str(folder / "config"), enable_type_reduction=True)


def test_it_gives_the_same_answers_and_holds_nothing_of_this_processor(tmp_path):
    source, output = convolutional(tmp_path / "net.onnx"), tmp_path / "net.ort"
    write_ort(source, output)
    assert not [name for name in read_header(output).operators if "nchwc" in name or "Nhwc" in name]
    inputs = {"x": np.random.default_rng(0).random((1, 3, 16, 16), np.float32)}
    expected, found = (OrtSession(path, session_options()).run(inputs)["y"] for path in (source, output))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_external_weights_move_into_the_file(tmp_path):
    source, output = tmp_path / "source" / "net.onnx", tmp_path / "net.ort"
    onnx.save(onnx.load(convolutional(source)), source, save_as_external_data=True, location="weights")
    write_ort(source, output)
    (source.parent / "weights").unlink()
    assert read_header(output).weight_bytes == read_header(source).weight_bytes
    assert OrtSession(output, session_options()).inputs


def test_a_model_over_2_gb_is_refused_before_it_is_loaded(tmp_path):
    model = parse("g (float[1] x) => (float[n] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[2**29], data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="weights")
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CompileError, match=r"2\.1 GB.*at most 2 GiB"):
        write_ort(tmp_path / "net.onnx", tmp_path / "net.ort")


def test_a_failure_leaves_the_old_output(tmp_path, save):
    source, output = save("g (double[1] x) => (double[1] y) { y = my.Op(x) }", opsets='"": 17, "my": 1'), tmp_path / "o"
    output.write_text("old")
    with pytest.raises(UnsupportedModelError):
        write_ort(source, output)
    assert (output.read_text(), set(tmp_path.iterdir())) == ("old", {source, output})


def test_the_reduced_build_reads_the_tailoring_info(tmp_path, capfd):
    source = convolutional(tmp_path / "net.onnx")
    write_ort(source, tmp_path / "flat.bin")
    info = tailoring_info(source)
    assert info == tailoring_info(tmp_path / "flat.bin")
    assert "/" not in info
    assert capfd.readouterr() == ("", "")
    operators, types = parsed(info, tmp_path)
    assert operators == {"ai.onnx": {1: {"GlobalAveragePool"}, 11: {"Conv"}}, "com.microsoft": {1: {"FusedConv"}}}
    assert types.is_typed_registration_needed("ai.onnx", "Conv", "float")
    assert not types.is_typed_registration_needed("ai.onnx", "Conv", "double")


def test_types_that_the_format_cannot_name_leave_the_operators_whole(tmp_path, data):
    operators, _ = parsed(tailoring_info(data / "onnx/logreg_iris_zipmap.onnx"), tmp_path)
    assert operators["ai.onnx.ml"] == {1: {"LinearClassifier", "Normalizer", "ZipMap"}}
