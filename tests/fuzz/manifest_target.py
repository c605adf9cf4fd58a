"""The manifest under fuzzing. An input is its JSON, in which `*` repeats the two bytes before it 1,000 times."""

import os
import re

from edgehaul_core.comparison import Tolerance
from edgehaul_core.manifest import CheckPlan, File, Manifest, RunOptions, Sample


def read(content, folder):
    content = re.sub(rb"(..)\*", lambda match: match[1] * 1000, content, count=8)
    manifest = Manifest.from_json(content.decode(errors="replace"))
    assert Manifest.from_json(text := manifest.to_json()).to_json() == text
    for file in manifest.files:
        assert os.path.normpath(folder / file.path).startswith(f"{folder}/")
        file.path.encode()
    assert manifest.model in [file.path for file in manifest.model_files]


def seeds(folder):
    paths = ["model/main.onnx", "model/größe", "check/0.npz", "check/1.npz"]
    files = tuple(File(path, f"{number}" * 64, number) for number, path in enumerate(paths))
    check = CheckPlan((Sample(*paths[2:], paths[1]),), Tolerance(1, 20.0, {"y": 3}), generated=True, version=2)
    options = RunOptions(2, 2, 8, True, False, "rapid", paths[1], run_timeout_s=1.5, load_timeout_s=60)
    return [
        Manifest("net", "id", files[0], "cpu", paths[0], files[:1]).to_json().encode(),
        Manifest("net", "id", files[0], "cpu", paths[0], files, options, check, paths[0], {"a": [1]}, ("cpu",), "cpu")
        .to_json()
        .encode(),
    ]
