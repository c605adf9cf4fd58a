import pytest

from support.registry import Registry
from support.registry_fronts import Proxy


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


@pytest.fixture
def proxy(registry):
    with Proxy(registry.host) as running:
        yield running


@pytest.fixture
def proxied(address, registry, proxy):
    """The same tag as `address`, reached through `proxy`."""
    return address.replace(registry.host, proxy.host)


@pytest.fixture
def small_chunks(monkeypatch):
    """Returns the size of a chunk. The pauses between attempts are left out."""
    monkeypatch.setattr("edgehaul_core.registry.upload.CHUNK_BYTES", 100_000)
    monkeypatch.setattr("edgehaul_core.registry.upload.SMALL_CHUNK_BYTES", 40_000)
    monkeypatch.setattr("edgehaul_core.registry.upload.PAUSES_S", (0,) * 7)
    return 100_000
