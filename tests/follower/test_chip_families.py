"""An `.om` for another chip of the device's family, which the loader accepts and the check then judges."""

from dataclasses import replace

import numpy as np
import pytest

import edgehaul
from edgehaul.registry.signing import signing_key
from edgehaul.state.home import Home
from edgehaul_core import errors
from edgehaul_core.formats import read_header
from edgehaul_core.messages import Capabilities
from edgehaul_core.preflight import require_runnable
from edgehaul_core.registry.artifact import read_edition, write_edition
from edgehaul_core.tensors import TensorSpec
from support.ascend import install_stand_in
from support.board import Board, wait_until
from support.following import FAST
from support.om_files import write_om

X = {"x": np.array([[1, 2, 3, 4]], np.float32)}
WARNING = "built for Ascend310B1, and the device's chip is Ascend310B4, of the same family"


@pytest.fixture
def npu(home, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"\nsoc = "Ascend310B4"') as board:
        yield board


def om(folder, soc):
    x, y = (TensorSpec(name, "float32", (1, 4)) for name in "xy")
    return write_om(folder / f"{soc}.om", soc=soc, inputs=[x], outputs=[y])


@pytest.mark.parametrize(
    ("built_for", "chip", "loads"),
    [
        ("310B1", "310B4", True),
        ("310P1", "310P3", True),
        ("910B1", "910B3", True),
        ("910B4-1", "910_9382", True),
        ("910B", "910ProA", True),
        ("950PR_9579", "950DT_95A1", True),
        ("999", "999", True),
        ("910B", "910B1", False),
        ("310", "310B1", False),
        ("310P3", "310B4", False),
        ("998", "999", False),
    ],
)
def test_chips_are_compared_by_their_architecture(tmp_path, built_for, chip, loads):
    header = read_header(om(tmp_path, f"Ascend{built_for}"))
    device = Capabilities("ascend", ("om",), "AscendCL", soc=f"Ascend{chip}")
    if loads:
        require_runnable(header, device)
    else:
        with pytest.raises(errors.UnsupportedModelError, match=f"built for Ascend{built_for}, and"):
            require_runnable(header, device)


def test_a_push_warns_and_the_check_decides(home, tmp_path, monkeypatch):
    install_stand_in(tmp_path / "cann", monkeypatch, "Ascend310B4")
    sibling, given = om(tmp_path, "Ascend310B1"), {"name": "net", "inputs": X}
    with Board(home, "atlas", monkeypatch, 'backend = "ascend"') as atlas:
        with pytest.raises(errors.CheckFailedError, match=WARNING):
            atlas.push(sibling, expected={"y": X["x"] * 9}, **given)
        result = atlas.push(sibling, expected={"y": X["x"]}, **given)
        assert result.check == "passed" and any(WARNING in warning for warning in result.warnings)
        assert not atlas.push(om(tmp_path, "Ascend310B4"), expected={"y": X["x"]}, **given).warnings


def test_a_published_om_serves_on_its_family_and_the_exact_chip_is_preferred(npu, registry, tag, tmp_path):
    def publish(soc):
        edgehaul.publish(om(tmp_path, soc), tag, name="net")
        with registry.repository(tag) as repository:
            return read_edition(repository, [edgehaul.public_key()])[1]

    def served():
        return npu.history("net").active.description.soc

    exact, sibling = publish("Ascend310B4"), publish("Ascend310B1")
    assert any(WARNING in warning for warning in npu.push(tag).warnings)
    npu.remove("net")
    npu.follow(tag, **FAST)
    wait_until(npu.models)
    assert served() == "Ascend310B1" and any(WARNING in line.text for line in npu.logs())

    variants, number = sibling.latest.variants + exact.latest.variants, sibling.number + 1
    both = replace(sibling, number=number, latest=replace(sibling.latest, number=number, variants=variants))
    with registry.repository(tag) as repository:
        write_edition(repository, both, signing_key(Home.from_environment()))
    wait_until(lambda: served() == "Ascend310B4")
    npu.unfollow()
    npu.remove("net")
    assert (npu.push(tag).changed, served()) == (True, "Ascend310B4")
