"""Cut and altered files give a header or an expected failure, in little memory."""

import dataclasses
import json
import random
import tracemalloc

import pytest

from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats import read_header
from edgehaul_core.tensors import TensorSpec
from support.om_files import om_bytes

ROUNDS = 150
IMAGE = TensorSpec("image", "uint8", (None, 4, 4, 3))
SYNTHETIC = {
    "gears": om_bytes(inputs=[IMAGE], static_aipp=True, gears=[(1,), (2,)], compressed=False),
    "compressed": om_bytes(inputs=[IMAGE], static_aipp=True, gears=[(1,), (2,)]),
    "several": om_bytes(generation="B", model_count=3),
    "phone": om_bytes(hiai=True),
}
REAL = [
    "om/hiai_relu.om",
    "om/modelbox_2d_2048.om",
    "onnx/logreg_iris_zipmap.onnx",
    "onnx/upsample_keras.onnx",
    "onnx/mnist_external/mnist.onnx",
    "cases/local_function.onnx",
    "tflite/kws_hybrid.tflite",
]
# The largest values of each width, as integers and as varints, are what an unchecked length would be.
EXTREMES = [b"\0", b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\x01", b"\x80" * 11]


@pytest.fixture(params=[*SYNTHETIC, *REAL])
def content(request):
    return SYNTHETIC.get(request.param) or (request.getfixturevalue("data") / request.param).read_bytes()


def altered(content, generator):
    changed = bytearray(content)
    for _ in range(generator.randint(1, 3)):
        # Counts and lengths are densest at the start.
        offset = generator.randrange(min(len(changed), generator.choice([400, 12_000, len(changed)])))
        patch = generator.choice([generator.randbytes(1), generator.choice(EXTREMES)])[: len(changed) - offset]
        changed[offset : offset + len(patch)] = patch
    return bytes(changed)


def outcome(path, content):
    """The header as it would be printed, or None for a refusal."""
    path.write_bytes(content)
    try:
        return json.dumps(dataclasses.asdict(read_header(path)), ensure_ascii=False).encode()
    except (CorruptModelError, UnsupportedModelError) as error:
        assert error.hint and str(error).isprintable()
        return None


def test_a_cut_file_is_refused_or_has_lost_only_whole_trailing_fields(tmp_path, content):
    path = tmp_path / "net"
    whole = json.loads(outcome(path, content))
    for size in random.Random(1).sample(range(len(content)), min(ROUNDS, len(content))):
        if cut := outcome(path, content[:size]):
            assert whole["format"] == "onnx"
            assert [json.loads(cut)[key] for key in ("inputs", "outputs")] == [
                whole["inputs"],
                whole["outputs"],
            ]


def test_an_altered_file_is_read_or_refused_in_little_memory(tmp_path, content):
    generator = random.Random(2)
    tracemalloc.start()
    try:
        refused = [outcome(tmp_path / "net", altered(content, generator)) is None for _ in range(ROUNDS)]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * 2**20
    assert any(refused) and not all(refused)
