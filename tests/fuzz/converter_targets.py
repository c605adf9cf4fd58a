"""What the host reads of a PyTorch or Paddle model before a toolchain gets it. An input is a whole file."""

import io
import json
import zipfile

from edgehaul.compiler.formats import pt2
from edgehaul.compiler.formats.paddle_weights import require_whole

# A float32 tensor of the shape [2, 2]: four zero fields, the description's size, the description, and the values.
_WEIGHT = bytes(16) + (6).to_bytes(4, "little") + b"\x08\x05\x10\x02\x10\x02" + bytes(16)


def archive(content, folder):
    (path := folder / "model.pt2").write_bytes(content)
    if pt2.is_archive(path):
        pt2.require_whole(path)


def archive_seeds(folder):
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as written:
            for name, text in {
                "data/weights/weight_0": "1234",
                "models/model.json": "{}",
                "archive_format": "pt2",
            }.items():
                written.writestr(zipfile.ZipInfo(f"net/{name}"), text, compression)
        yield content.getvalue()


def paddle(content, folder):
    (program := folder / "model.json").write_bytes(content)
    (parameters := folder / "model.pdiparams").write_bytes(_WEIGHT)
    require_whole(program, parameters)


def paddle_seeds(folder):
    weight = {"#": "p", "A": [0, 1, 1, "w"], "O": {"TT": {"D": [{"#": "0.t_f32"}, [2, 2]]}}}
    program = {"regions": [{"blocks": [{"ops": [weight, {"#": "1.data"}]}]}]}
    yield json.dumps({"base_code": {"magic": "pir"}, "program": program}).encode()
