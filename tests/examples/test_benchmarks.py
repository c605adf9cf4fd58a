"""The suite times nothing, but a benchmark that a change has broken should fail here, and not an hour into its run."""

import subprocess
import sys

from support.tools import ROOT

IMPORT_ALL = """
import importlib, pathlib
from peers.__main__ import PARTS
scripts = {path.stem for path in pathlib.Path().glob("*.py")} - {"tuning_models"}  # That one needs PyTorch.
for name in (*(f"peers.{part}" for part in PARTS), *scripts):
    importlib.import_module(name)
"""


def test_every_benchmark_imports():
    done = subprocess.run([sys.executable, "-c", IMPORT_ALL], cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
