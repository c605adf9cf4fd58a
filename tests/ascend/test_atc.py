"""`compile -o x.om`, against a stand-in atc."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul.compiler.ascend.atc import Atc, choose_atc, is_newer
from edgehaul.compiler.ascend.build import OmJob
from edgehaul.compiler.options import parse_batch_sizes, parse_gears
from edgehaul_core import errors
from edgehaul_core.ascend.atc_failures import failure_of
from edgehaul_core.ascend.atc_options import IMAGE_SIZE, PRECISION_MODES, AtcInput, AtcOptions, Gear
from support import atc_program
from support.atc import StandInAtc
from support.board import deploy, has_ended, wait_until

SOC = "Ascend310B4"
PICTURES = "g (float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Relu(x) }"


@pytest.fixture
def atc(tmp_path, monkeypatch):
    return StandInAtc(tmp_path / "cann", monkeypatch)


def built(model, **options):
    return edgehaul.compile(model, model.with_name("my net.om"), CompileOptions(**{"soc": SOC, **options}))


@pytest.mark.field_report("ultralytics/ultralytics#14183")
def test_the_command_takes_shapes_from_the_model_and_lowers_its_opset(atc, old):
    atc.behave(suffix="_linux_x86_64")
    done = deploy("compile", old, "-o", "net.om", "--soc", SOC, "--precision-mode", "origin", cwd=old.parent)
    (call,) = atc.calls()
    assert {"--input_shape=x:1,4", "--precision_mode_v2=origin"} < set(call["arguments"])
    said = " ".join((done.stdout + done.stderr).split())
    assert all(text in said for text in ("opset 17 to 15", "batch of x was fixed to 1", "cannot run an .om"))
    assert edgehaul.inspect(old.with_suffix(".om")).soc == SOC
    assert sorted(file.name for file in old.parent.iterdir()) == ["net.om", "net.onnx"]
    assert not Path(call["folder"]).exists()


@pytest.mark.field_report("Tlntin/qwen-ascend-llm#5")
def test_a_build_is_cached_by_content_options_chip_and_version(atc, old, new):
    assert [built(old).cached, built(old, atc_timeout_s=99).cached] == [False, True]
    built(new)
    built(old, soc="Ascend310P3")
    built(old, precision_mode="force_fp32")
    atc.set_version("8.1.RC1")
    assert built(old).atc.version == "8.1.RC1"
    assert len(atc.calls()) == 5


@pytest.mark.parametrize(
    ("options", "shape", "kind"),
    [
        ({"dynamic_batch_size": [1, 4], "input_shapes": {"x": [1, 3, 8, 6]}}, (None, 3, 8, 6), "batch"),
        ({"dynamic_image_size": [[8, 6], [4, 4]], "layout": "nhwc"}, (1, None, None, 3), "dims"),
        ({"dynamic_image_size": [[8, 6], [4, 4]]}, (1, 3, None, None), "image_size"),
        ({"dynamic_dims": [[1, 8, 6], [2, 4, 4]]}, (None, 3, None, None), "dims"),
    ],
)
def test_gears_reach_atc(atc, save, options, shape, kind):
    header = edgehaul.inspect(built(save(PICTURES), **options).output)
    assert (header.inputs[0].shape, header.gears.kind, len(header.gears.values)) == (shape, kind, 2)


def test_channels_last_gears_hold_for_each_input(atc, save):
    model = save("g (float[1, 3, h, w] x, float[1, 3, h, w] z) => (float[1, 3, h, w] y) { y = Add(x, z) }")
    report = built(model, dynamic_image_size=[[8, 6], [4, 4]], layout="nhwc")
    assert {"--dynamic_dims=8,6,8,6;4,4,4,4", "--input_format=ND"} < set(report.atc.arguments)


def test_batch_gears_beside_a_scalar_input(atc, save):
    model = save("g (float[n, 4] x, float gain) => (float[n, 4] y) { y = Mul(x, gain) }")
    header = edgehaul.inspect(built(model, dynamic_batch_size=[1, 4]).output)
    assert ([spec.shape for spec in header.inputs], len(header.gears.values)) == ([(None, 4), ()], 2)


def test_a_name_that_atc_would_read_as_a_range_is_left_out(atc, save):
    model = save('g (float[n, 4] "in-1", float[n, 4] z) => (float[n, 4] y) { y = Add("in-1", z) }')
    report = built(model, input_shapes={"in-1": [2, 4], "z": [2, 4]})
    assert [spec.shape for spec in edgehaul.inspect(report.output).inputs] == [(2, 4), (2, 4)]


def test_an_unused_domain_does_not_reach_atc(atc, old):
    model = onnx.load(old)
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    onnx.save(model, old)
    assert edgehaul.inspect(built(old).output).soc == SOC


@pytest.mark.parametrize("mode", PRECISION_MODES)
def test_each_precision_mode_goes_to_a_flag_that_takes_it(mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").touch()
    assert (
        atc_program.mode_of(atc_program.parse(AtcOptions("Ascend950PR_9579", precision_mode=mode).arguments())) == mode
    )


def test_samples_must_be_in_a_gear(save):
    model, options = save(PICTURES), CompileOptions(dynamic_image_size=[[8, 6], [4, 4]]).validated()

    def shapes(*given):
        inputs = [{"x": np.ones(shape, np.float32)} for shape in given] or None
        return [sample["x"].shape for sample in OmJob.prepare(model, options, inputs=inputs).job.reference.inputs]

    assert set(shapes()) == {(1, 3, 8, 6)}
    assert shapes((1, 3, 4, 4), (1, 3, 8, 6)) == [(1, 3, 4, 4), (1, 3, 8, 6)]
    with pytest.raises(errors.InvalidInputError):
        shapes((1, 3, 5, 5))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "--input-shape x=1,3,N,N"),
        ({"soc": None}, "must know the chip"),
        ({"soc": "--mode=1"}, "not a chip's name"),
        ({"precision_mode": "force_fp61"}, "Did you mean"),
        ({"dynamic_batch_size": [1]}, "2 to 100 gears"),
        ({"dynamic_batch_size": [1, 2], "dynamic_dims": [[1], [2]]}, "exclude each other"),
        ({"dynamic_dims": [[1, 8], [2, 4]]}, "of which there are 3"),
        ({"dynamic_dims": [[1, 8, 6], [2, 4, 4]], "aipp": __file__}, "--dynamic-dims and --aipp exclude"),
        ({"quantize": "dynamic"}, "--precision-mode"),
        ({"aipp": "absent.cfg"}, "no AIPP file"),
        ({"targets": ["cuda"]}, "Ascend alone"),
    ],
)
def test_what_atc_would_refuse_is_refused_before_it_runs(atc, save, options, said):
    with pytest.raises(errors.EdgehaulError, match=said):
        built(save(PICTURES), **options)
    assert not atc.calls()


def test_gear_flags_take_either_spelling():
    assert parse_gears(IMAGE_SIZE, ["8,6;4x4", "2,2"]) == [(8, 6), (4, 4), (2, 2)]
    with pytest.raises(errors.UsageError, match="whole numbers"):
        parse_batch_sizes("1,two")


def test_options_for_atc_are_not_ignored_for_another_format(old):
    with pytest.raises(errors.UsageError, match="--soc is for atc"):
        edgehaul.compile(old, old.with_name("out.onnx"), CompileOptions(soc=SOC))


@pytest.mark.parametrize("name", ["a:1;b", "a ", "a~b"])
def test_an_input_name_that_atc_would_misread_is_refused(name):
    with pytest.raises(errors.UnsupportedModelError, match="Rename"):
        AtcOptions(SOC, (AtcInput(name, (-1,)),), gear_kind="batch", gears=(Gear((1,)), Gear((2,))))


def test_with_no_atc_the_error_says_where_to_get_it(old, monkeypatch):
    monkeypatch.setattr("edgehaul.compiler.ascend.atc.find_toolkit", lambda: None)
    with pytest.raises(errors.BackendError, match=r"CANN toolkit \(https://www.hiascend.com"):
        built(old)


@pytest.mark.field_report("Ascend/ModelZoo-PyTorch#6", "Tlntin/qwen-ascend-llm#11")
@pytest.mark.parametrize(
    ("script", "said"),
    [
        ({"lacks": ["Mul"]}, r"E13010 at Mul_0 \(Mul\), as it has no parser"),
        (
            {"fail": "E19010: No parser is registered for Op [Mul_0, optype [ai.onnx::15::Mul]]."},
            r"E19010 at Mul_0 \(Mul\), as it has no parser",
        ),
        (
            {"fail": "E19999: Inner Error!\nE20001: [PID: 7] 2024-09-01-10:00:00.1 op[/Add_1_batch_3] optype[Add] bad"},
            r"E20001 at /Add_1_batch_3 \(Add\), as an operator did not compile: op\[",
        ),
        ({"truncate": True}, "reported success, but its model cannot be read"),
    ],
)
def test_a_failure_is_translated_and_leaves_nothing(atc, old, script, said):
    atc.behave(**script)
    with pytest.raises(errors.EdgehaulError, match=said):
        built(old)
    assert list(old.parent.iterdir()) == [old]


def test_failures_without_a_known_code():
    assert isinstance(failure_of("", -9), errors.OutOfMemoryError)
    assert "Install decorator" in failure_of("ModuleNotFoundError: No module named 'decorator'", 1).hint
    assert "EZ3003 at a (B)" in failure_of("EZ3003: No engine is found for [a], optype [B].", 255).message


def test_atc_is_stopped_at_its_deadline(atc, old):
    atc.behave(hang=True)
    with pytest.raises(errors.TimedOutError, match="--atc-timeout"):
        built(old, atc_timeout_s=0.01)


def test_atc_and_its_compilers_end_with_a_caller_that_is_killed(atc, tmp_path):
    atc.behave(hang=True)
    code = (
        "import os, pathlib, sys; from edgehaul_core.ascend.atc import AtcOptions, run_atc;"
        f"run_atc(pathlib.Path(sys.argv[1]), os.environ, AtcOptions('{SOC}'), pathlib.Path.cwd(), lambda: True)"
    )
    with subprocess.Popen([sys.executable, "-c", code, atc.root / "bin/atc"], cwd=tmp_path) as caller:
        try:
            (call,) = wait_until(atc.calls)
        finally:
            caller.kill()
    assert wait_until(lambda: all(map(has_ended, call["pids"])))


@pytest.mark.field_report("Tlntin/qwen-ascend-llm#5")
def test_the_host_builds_unless_it_is_newer_than_the_device():
    host, device = Atc("host", "8.0.0", print), Atc("device", "8.0.RC3", print)
    assert choose_atc(host, device, "8.1.RC1") is choose_atc(host, device, None) is host
    assert choose_atc(host, device, "8.0.RC3") is choose_atc(None, device, "8.0.RC3") is device
    with pytest.raises(errors.BackendError, match=r"8\.0\.RC3 is too old"):
        choose_atc(host, None, "8.0.RC3")
    assert is_newer("8.10.0", "8.9.RC1.alpha002")
    assert not is_newer("8.0.0", "7.6.0.1.220")
