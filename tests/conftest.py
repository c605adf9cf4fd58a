import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import edgehaul_core  # noqa: F401  Switches ONNX Runtime's telemetry off before any test imports it.
from support import models, tools
from support import toolchains as shared_toolchains
from support.board import Board, stop_agents
from support.machine import Machine

DATA = Path(os.environ.get("EDGEHAUL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

os.environ.pop("PYTHONUNBUFFERED", None)  # Containers set it, and devices do not.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="the device of your inventory that `-m hardware` tests")
    parser.addoption("--backend", help="with --device: the back end, if not the device's own")
    parser.addoption("--model", help="with --device: a model for its back end; an Ascend device with no atc needs one")
    parser.addoption("--arm", action="store_true", help="run the long tests on emulated boards too")
    parser.addoption("--rknn", action="store_true", help="install and use Rockchip's toolkit, accepting its licence")


def pytest_configure(config):
    config.addinivalue_line("markers", "waits: spends most of its time idle, until a real time-out passes")


def pytest_collection_modifyitems(config, items):
    """Long tests start first, so that none runs alone at the end. Those of a real device run only when one is named.

    Those that wait are spread out, so that others use the cores meanwhile.
    """
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))
    waiting = [item for item in items if item.get_closest_marker("waits")]
    items[:] = [item for item in items if item not in waiting]
    for number, item in enumerate(waiting, 1):
        items.insert(number * len(items) // (len(waiting) + 1), item)
    for marker, option in (("hardware", "--device"), ("rknn", "--rknn"), ("arm", "--arm")):
        if not config.getoption(option):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session")
def data():
    """The folder of third-party models, which are read in place."""
    if not DATA.is_dir():
        tools.lacking(f"the third-party models are not at {DATA}; set EDGEHAUL_TEST_DATA")
    return DATA


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """No test reads or fills the cache of whoever runs the tests."""
    monkeypatch.setenv("EDGEHAUL_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def save(tmp_path):
    """Writes a graph, given in ONNX's text form, as a model file."""
    return lambda graph, name="model.onnx", **options: models.save(tmp_path / name, graph, **options)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty host state and inventory. The agents that a test starts in it end with the test."""
    root = tmp_path / "home"
    (root / "devices").mkdir(parents=True)
    monkeypatch.setenv("EDGEHAUL_HOME", str(root))
    monkeypatch.setenv("EDGEHAUL_DEVICES", str(root / "devices"))
    yield root
    stop_agents(root)


@pytest.fixture
def toolchains(home, monkeypatch):
    """Gives `home` the converters that all tests share. Each is installed on its first use."""
    shared_toolchains.share(home)
    for name, value in shared_toolchains.VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def board(home, monkeypatch):
    """A real agent with the cpu back end, started on first use."""
    with Board(home, "board", monkeypatch) as device:
        yield device


@pytest.fixture
def old(tmp_path):
    """The model `net`, which doubles its input."""
    return models.scaling(tmp_path / "old" / "net.onnx", 2)


@pytest.fixture
def new(tmp_path):
    """The model `net`, which triples its input."""
    return models.scaling(tmp_path / "new" / "net.onnx", 3)


@pytest.fixture
def machines(home, tmp_path):
    """Makes machines behind a real sshd. They, and their agents, end with the test."""
    with ExitStack() as running:
        yield lambda name="pi", **options: running.enter_context(Machine(name, tmp_path / "ssh_config", **options))
