import numpy as np
import pytest

from edgehaul.client.agent import Outputs
from edgehaul.tools.run_samples import answer_files, save_answers
from edgehaul_core.errors import UsageError


def test_answers_are_not_saved_under_another_formats_suffix(tmp_path):
    (picture := tmp_path / "cat.jpg").write_bytes(b"a cat")
    with pytest.raises(UsageError, match=r"cat\.jpg would be a \.npz file"):
        save_answers([Outputs(y=np.ones(2))], answer_files(picture, []))
    assert picture.read_bytes() == b"a cat"


def test_a_sources_name_for_an_output_leads_to_the_decorated_one():
    outputs = Outputs({"Conv_56:0:output1": np.ones(2)})
    with pytest.raises(KeyError, match=r"no output 'output1'.*Conv_56:0:output1"):
        outputs["output1"]
    assert outputs.get("output1") is None
