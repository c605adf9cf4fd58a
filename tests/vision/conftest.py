import numpy as np
import pytest

from support.vision import COLOURS


@pytest.fixture
def labels(tmp_path):
    (path := tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    return path


@pytest.fixture
def colours(save):
    return save(COLOURS, "net.onnx", w=np.eye(3, dtype=np.float32) * 2)
