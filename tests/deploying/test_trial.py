import numpy as np
import pytest

from edgehaul.answers import save_answers
from edgehaul.reaching.client import Outputs
from edgehaul_core.errors import UsageError


def test_answers_are_not_saved_under_another_formats_suffix(tmp_path):
    (picture := tmp_path / "cat.jpg").write_bytes(b"a cat")
    with pytest.raises(UsageError, match=r"\.npz, and not as \.jpg"):
        save_answers([Outputs(y=np.ones(2))], picture)
    assert picture.read_bytes() == b"a cat"
