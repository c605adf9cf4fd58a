import pytest

from support.board import Board
from support.prometheus import free_address


@pytest.fixture
def web(home, monkeypatch):
    """A local device with an `http_address`, which is its `address`."""
    address = free_address()
    with Board(home, "web", monkeypatch, f'http_address = "{address}"') as device:
        device.address = address
        yield device
