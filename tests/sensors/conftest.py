import pytest

from support.sysfs import Root


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


@pytest.fixture
def capture(data):
    """The text of a real device's output."""
    return lambda name: (data / "devices" / name).read_text(encoding="utf-8")
