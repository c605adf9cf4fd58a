"""Finding CANN, and what a probe says of a machine on which it cannot be used."""

import os
import platform

import pytest

from edgehaul_agent.backends import ascend
from edgehaul_agent.backends.ascend import diagnosis
from edgehaul_agent.worker.environment import environment_for
from edgehaul_core.ascend import toolkit
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import DeviceSettings
from support.ascend import compile_library, install_stand_in


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_OPP_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(toolkit, "SYSTEM_ROOT", tmp_path / "system")
    monkeypatch.setattr(diagnosis, "DEVICE_FOLDER", tmp_path)


def touch(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def refusal(index=0):
    with pytest.raises(BackendError) as raised:
        ascend.probe(DeviceSettings(index))
    return str(raised.value)


def test_the_variables_come_before_the_systems_roots_and_those_before_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "home"))
    monkeypatch.setenv("ASCEND_TOOLKIT_HOME", str(tmp_path / "toolkit"))
    assert toolkit.find_toolkit() is None
    for root in ("Ascend/cann", "system/nnrt/latest", "system/ascend-toolkit/latest", "system/cann", "toolkit", "home"):
        touch(tmp_path / root / "lib64/libascendcl.so")
        assert toolkit.find_toolkit() == toolkit.Toolkit(tmp_path / root, None, None)


@pytest.mark.field_report("PaddlePaddle/FastDeploy#2540", "gpustack/gpustack#1101")
def test_a_worker_gets_the_paths_that_no_login_shell_has_set(tmp_path):
    root = tmp_path / "system/ascend-toolkit/latest"
    native = root / f"{platform.machine()}-linux"
    libraries = [touch(native / "lib64/libascendcl.so"), touch(tmp_path / "system/driver/lib64/libascend_hal.so")]
    atc = touch(root / "bin/atc")
    touch(native / "ascend_toolkit_install.info", "innerversion=V100\nversion=8.1.RC1\n")
    assert toolkit.find_toolkit() == toolkit.Toolkit(root, "8.1.RC1", atc)
    environment = environment_for("ascend")
    assert environment["LD_LIBRARY_PATH"].split(":") == [str(library.parent) for library in libraries]
    assert environment["PATH"].startswith(f"{atc.parent}:") and environment["ASCEND_OPP_PATH"] == str(root / "opp")
    assert environment_for("cpu") == dict(os.environ)


def test_a_probe_names_the_chip_and_sets_no_device(tmp_path, monkeypatch):
    stand_in = install_stand_in(tmp_path / "cann", monkeypatch, "Ascend310P3", devices=2)
    found = ascend.probe(DeviceSettings(1))
    assert (found.formats, found.soc, found.accelerator) == (("om",), "Ascend310P3", "Ascend310P3")
    assert "no Ascend device 2" in refusal(2) and "from 0 to 1" in refusal(2)
    calls = stand_in.records()[0].calls
    assert (calls.count("aclInit"), calls.count("aclrtSetDevice")) == (1, 0)
    stand_in.fail("aclrtGetSocName")
    assert "`soc` in the device file" in refusal()
    assert ascend.probe(DeviceSettings(soc="Ascend310")).soc == "Ascend310"


def test_a_missing_or_foreign_toolkit_is_named(tmp_path):
    assert f"CANN is not installed in any of {tmp_path}/system/cann" in refusal()
    touch(tmp_path / "Ascend/cann/bin/atc")
    assert "has no AscendCL library" in refusal()
    library = touch(tmp_path / "Ascend/cann/lib64/libascendcl.so", "not a library")
    assert "built for this processor" in refusal()
    compile_library(library)
    assert "has no function aclInit" in refusal()


@pytest.mark.parametrize(("needed", "cure"), [("libascend_hal.so", "Ascend driver"), ("libge.so", "CANN again")])
def test_a_missing_dependency_is_named(tmp_path, needed, cure):
    compile_library(dependency := touch(tmp_path / "Ascend/cann/lib64" / needed))
    compile_library(dependency.with_name("libascendcl.so"), needs=[needed])
    dependency.unlink()
    assert needed in refusal() and f"Install {cure}" in refusal().replace("Install the", "Install")


def test_a_driver_without_a_chip_is_told_from_one_that_fails(tmp_path, monkeypatch):
    stand_in = install_stand_in(tmp_path / "cann", monkeypatch, devices=0)
    assert "shows no chip" in refusal() and "npu-smi info" in refusal()
    touch(tmp_path / "davinci0")
    stand_in.fail("aclrtGetDeviceCount", 507899)
    assert refusal().startswith("aclrtGetDeviceCount failed with 507899 (internal error of the driver)")


def test_closed_device_files_are_named(tmp_path, monkeypatch):
    install_stand_in(tmp_path / "cann", monkeypatch)
    manager, first, second = (touch(tmp_path / name) for name in ("davinci_manager", "davinci0", "davinci1"))
    # Root may open anything.
    monkeypatch.setattr(os, "access", lambda path, mode: path not in closed)
    for closed in ([manager], [first, second]):
        assert f"may not open {', '.join(map(str, closed))}. " in refusal()
    closed = [first]
    assert ascend.probe(DeviceSettings()).soc == "Ascend310B4"
