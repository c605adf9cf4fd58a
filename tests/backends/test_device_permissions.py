"""What a user is told when the agent may not open an accelerator's device files."""

import grp
import os
import pwd
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgehaul_agent.backends import import_backend
from edgehaul_agent.backends.ascend import codes, diagnosis
from edgehaul_agent.backends.ort_gpu import drivers
from edgehaul_agent.backends.rknn import board as rockchip
from edgehaul_core.errors import BackendError, DriverAccessError
from edgehaul_core.messages import DeviceSettings
from support.backends import need_opencl

USER = pwd.getpwuid(os.getuid()).pw_name
RENEWAL = f"sudo systemctl restart user@{os.getuid()}.service"


@pytest.fixture
def closed(tmp_path, monkeypatch):
    """Makes device files of the group `video`, which this process may not open."""

    def make(name, mode=0o660):
        (path := tmp_path / "dev" / name).parent.mkdir(exist_ok=True)
        path.touch()
        path.chmod(mode)
        return path

    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: tmp_path not in Path(path).parents and access(path, mode))
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="video"))
    return make


def ascend(closed, monkeypatch):
    monkeypatch.setattr(diagnosis, "DEVICE_FOLDER", closed("davinci0").parent)
    diagnosis.require_permission()


def gpu(closed, monkeypatch, mode=0o660):
    replace(drivers.AMD, nodes=(str(closed("kfd", mode)),))._call(SimpleNamespace(hipInit=lambda _: 100), "Init", 0)


def opencl(closed, monkeypatch):
    need_opencl()  # It imports tinygrad without the variables, such as PYTHON, that tinygrad would misread.
    from edgehaul_agent.backends.tinygrad import opencl_device

    monkeypatch.setattr(opencl_device, "DEV", closed("mali0").parent)
    monkeypatch.setattr(opencl_device, "_text", lambda *_: "PoCL")
    monkeypatch.setattr(opencl_device, "_is_cpu", lambda _: True)
    opencl_device.OpenClDevice(None)


def rknn(closed, monkeypatch):
    monkeypatch.setattr(rockchip, "ROOT", closed("rknpu").parents[1])
    rockchip.require_driver()


@pytest.mark.parametrize("open_device", [ascend, gpu, opencl, rknn])
def test_the_hint_names_the_group_and_a_step_that_renews_groups(closed, monkeypatch, open_device):
    with pytest.raises(DriverAccessError) as refusal:
        open_device(closed, monkeypatch)
    assert all(step in refusal.value.hint for step in (f"usermod -aG video {USER}", "reboot", RENEWAL))


def test_hints_that_cannot_see_the_files_give_the_same_step():
    with pytest.raises(BackendError) as refusal:
        import_backend("openvino").probe(DeviceSettings(9))
    assert RENEWAL in refusal.value.hint and RENEWAL in codes.PERMISSION_HINT


def test_no_group_is_suggested_for_a_file_that_its_group_may_not_open(closed, monkeypatch):
    with pytest.raises(DriverAccessError) as refusal:
        gpu(closed, monkeypatch, 0o600)
    assert "udev rule" in refusal.value.hint and "usermod" not in refusal.value.hint
