import os

import pytest

from compatibility.stored import Copy
from support.registry import Registry


@pytest.fixture(autouse=True)
def no_outside(monkeypatch, tmp_path):
    """Neither the Docker logins, the proxies nor the credentials of whoever runs the tests."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "EDGEHAUL_CREDENTIALS"]:
        monkeypatch.delenv(name)


@pytest.fixture
def open_release(home, monkeypatch):
    """Copies a release's files, and makes them this test's host state and working folder."""
    monkeypatch.chdir(home.parent)
    return lambda version: Copy(version, home)


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as running:
        yield running
