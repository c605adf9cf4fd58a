import pytest

from support import models
from support.live import TABLE, table


@pytest.fixture
def renamed(tmp_path):
    """The model `net`, whose input has another name."""
    graph = "g (float[n, 4] image) => (float[n, 4] y) { y = Add(image, image) }"
    return models.save(tmp_path / "renamed" / "net.onnx", graph)


@pytest.fixture
def tables(tmp_path):
    """Two releases of `net`, which looks up rows. The second has only the first ten of a hundred."""
    return [models.save(tmp_path / str(rows) / "net.onnx", TABLE, w=table(rows)) for rows in (100, 10)]
