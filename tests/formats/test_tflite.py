import subprocess
import sys

import pytest

from edgehaul.cli.views.headers import show_header
from edgehaul_core.errors import CorruptModelError
from edgehaul_core.formats import Quantization, read_header
from support.tflite_files import tensor, write_relu, write_tflite


def test_quantization_and_free_dimensions_are_read_and_shown(data, capsys):
    header = read_header(data / "tflite/resnet8_int8.tflite")
    assert list(map(str, header.inputs)) == ["input_1_int8: int8 [?, 32, 32, 3]"]
    assert header.quantization == (
        Quantization("input_1_int8", (1.0,), (-128,)),
        Quantization("Identity_int8", (1 / 256,), (-128,)),
    )
    show_header(header)
    assert "Identity_int8 0.00390625 -128" in " ".join(capsys.readouterr().out.split())


def test_a_hybrid_model_is_quantized_and_no_runtime_is_imported(data):
    code = (
        "import pathlib, sys; from edgehaul_core.formats import read_header\n"
        "print([read_header(pathlib.Path(path)).quantized for path in sys.argv[1:]], 'ai_edge_litert' in sys.modules)"
    )
    files = [data / f"tflite/{name}.tflite" for name in ("kws_hybrid", "dtln_1")]
    assert subprocess.check_output([sys.executable, "-c", code, *files], text=True) == "[True, False] False\n"


def test_scales_along_an_axis_custom_operators_and_unusable_names(tmp_path):
    channels = tensor("y", (1, 2), "INT8", [0.5, 0.25], [0, 0], axis=1)
    header = read_header(write_tflite(tmp_path / "m", "Mine", [tensor(""), tensor("a"), tensor("a")], [channels]))
    assert [spec.name for spec in header.inputs] == ["input_0", "a", "a_2"]
    assert (header.custom_operators, header.quantization) == (("Mine",), (Quantization("y", (0.5, 0.25), (0, 0), 1),))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.subgraphs.clear(), "holds no graph"),
        (lambda model: model.operatorCodes.clear(), "lists 0 kinds"),
        (lambda model: model.subgraphs[0].tensors.pop(), "output 0 is tensor 1"),
        (lambda model: vars(model.buffers[0]).update(offset=64, size=10**6), "truncated.*byte 1000064"),
    ],
)
def test_damage_is_named(tmp_path, change, message):
    with pytest.raises(CorruptModelError, match=f"^m.tflite .*{message}"):
        read_header(write_relu(tmp_path / "m.tflite", change=change))


def test_a_cut_file_is_named(data, tmp_path):
    (tmp_path / "cut").write_bytes((data / "tflite/dtln_1.tflite").read_bytes()[:700_000])
    with pytest.raises(CorruptModelError, match="truncated"):
        read_header(tmp_path / "cut")
