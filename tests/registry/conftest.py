import pytest

from support.registry import Registry


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def address(registry, tmp_path):
    """A tag in a repository of the test's own."""
    return registry.address(f"{tmp_path.name.lower().replace('_', '')}/net:stable")


@pytest.fixture(autouse=True)
def own_docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
