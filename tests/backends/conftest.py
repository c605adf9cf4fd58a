import os
from unittest import mock

import pytest

from support import gpu, tools


@pytest.fixture(scope="session")
def gpu_driver(tmp_path_factory):
    return gpu.build_driver(tools.program("cc"), tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def gpus(gpu_driver, monkeypatch):
    """Two stand-in GPUs in the test's own process. Yields the class of their sessions."""
    gpu.install(gpu_driver, monkeypatch.setattr)
    monkeypatch.setattr(gpu.Session, "built", 0)
    with mock.patch.dict(os.environ):
        yield gpu.Session
