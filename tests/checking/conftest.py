import onnx
import onnx.parser
import pytest


@pytest.fixture
def save(tmp_path):
    """Writes a graph, given in ONNX's text form, as a model file."""

    def save(graph, name="model.onnx"):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), tmp_path / name)
        return tmp_path / name

    return save
