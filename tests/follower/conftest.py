import os
import secrets

import pytest

from support.following import Relay
from support.registry import Registry


@pytest.fixture(autouse=True)
def no_outside(monkeypatch, tmp_path):
    """Neither the Docker logins nor the proxies of whoever runs the tests."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def tag(registry):
    return registry.address(f"{secrets.token_hex(4)}/net:stable")


@pytest.fixture
def relay(registry):
    with Relay(registry) as running:
        yield running
