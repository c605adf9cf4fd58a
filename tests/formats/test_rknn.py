"""The `.rknn` header, on synthetic files. tests/rockchip reads those of the real toolkit."""

import pytest

from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.rknn_model import BuildNotes
from edgehaul_core.messages import Capabilities
from edgehaul_core.preflight import require_runnable
from edgehaul_core.tensors import TensorSpec
from support.board import deploy
from support.rockchip.files import X, rknn_bytes, write_rknn


@pytest.fixture
def header(tmp_path):
    return lambda *arguments, **options: read_header(write_rknn(tmp_path / "net.rknn", *arguments, **options))


def npu(soc="rk3588", runtime="librknnrt 2.5.0"):
    return Capabilities("rknn", ("rknn",), runtime, soc=soc)


def test_inspect_needs_no_toolkit(tmp_path):
    model = write_rknn(tmp_path / "net.bin", soc="rk3576", int8=True, stated={"mean": [127.5]})
    shown = " ".join(deploy("inspect", model).stdout.split())
    for fact in ("format rknn", "chip rk3576", "rknn-toolkit2 2.5.0", "precision int8", "normalizes x", "y float32"):
        assert fact in shown


def test_tensors_are_those_of_the_source(header):
    outputs = (TensorSpec("mask", "bool", (2, 3)), TensorSpec("sum", "float32", ()), TensorSpec("k", "int64", (2,)))
    found = header([X], outputs, custom="the owner's own text")
    assert (found.inputs, found.outputs, found.precision) == ((X,), outputs, "float16")
    assert header(stated={"shape": ["batch", 4]}).inputs == (X,)
    noted = header(custom=BuildNotes(True, 0.999, {"y": "float16"}, "x").to_text())
    assert (noted.outputs[0].dtype, noted.is_quantized(), noted.min_cosine) == ("float16", True, 0.999)


@pytest.mark.parametrize(
    ("built_for", "chip", "fits"),
    [
        ("rk3588", "RK3588S", True),
        ("rk3588", "rk3582", True),
        ("rk3566", "rk3568", True),
        ("rk3588", "rk3576", False),
        ("rv1126b", "rv1126", False),
    ],
)
def test_a_model_runs_only_on_chips_with_its_npu(header, built_for, chip, fits):
    if fits:
        require_runnable(header(soc=built_for), npu(chip))
    else:
        with pytest.raises(UnsupportedModelError, match=f"built for {built_for}, and the device's chip is {chip}"):
            require_runnable(header(soc=built_for), npu(chip))


@pytest.mark.field_report("airockchip/rknn-toolkit2#281")
def test_a_model_that_is_newer_than_the_runtime_is_refused(header):
    for runtime in ("librknnrt 2.3.2", "librknnrt 2.10.0b1", "librknnrt", "Rockchip's simulator (rknn-toolkit2 1.0.0)"):
        require_runnable(header(toolkit="2.3.2-source_code"), npu(runtime=runtime))
    with pytest.raises(UnsupportedModelError, match=r"2\.3\.2 needs.*has librknnrt 1\.4\.0.*Copy librknnrt\.so"):
        require_runnable(header(toolkit="2.3.2"), npu(runtime="librknnrt 1.4.0"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"dynamic": True}, "several input shapes"), ({"version": 0x1004}, "librknnmrt"), ({"version": 1}, "early")],
)
def test_kinds_of_model_that_cannot_be_served(header, options, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        require_runnable(header(**options), npu())


def test_a_truncated_or_damaged_file_is_refused(tmp_path):
    whole = rknn_bytes(custom=BuildNotes().to_text())
    swaps = {b"'attrs'": b"'attrs(", b"float32": b"float33", b'"input"': b'"inner"', b"false": b'"no!"'}
    for content in (*(whole[:size] for size in range(4, len(whole), 7)), *(whole.replace(*s) for s in swaps.items())):
        (tmp_path / "net.rknn").write_bytes(content)
        with pytest.raises(CorruptModelError):
            read_header(tmp_path / "net.rknn")
