"""The check: what it catches, what it wrongly refuses, and what it costs. docs/check.md gives the method."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgehaul.check.precision import FLOAT16, FLOAT32
from peers.checking import catching, sound, timing
from peers.checking.models import MODELS, ROOT, RealModel
from peers.rounds import Row, cache_folder

PAGE = "check.md"
SEED = int(os.environ.get("SEED", "2"))
_PEER = "`allclose`"
_TARGETS = {
    FLOAT32: ("float32, generated samples", 0.99),
    FLOAT16: ("float16 and `.om` bounds, generated samples", 0.99),
    catching.INT8: (f"int8 bounds, {catching.CHECKED} real samples", 0.95),
}


def measure() -> list[Row]:
    models = [make() for make in MODELS.values()]
    with tempfile.TemporaryDirectory() as scratch:
        times = timing.measure([model for model in models if model.name in ("FastestDet", "MiniLM")], Path(scratch))
        return [*mutant_rows(models), *sound_rows(models, Path(scratch)), *times]


def mutant_rows(models: list[RealModel]) -> Iterator[Row]:
    counts = {model.name: catching.count(model, SEED) for model in models}
    total = sum(counts.values(), Counter())
    for precision, (words, target) in _TARGETS.items():
        ours, theirs = (total[precision, key] / total["wrong"] for key in ("refused", "allclose"))
        missed = {name: each["wrong"] - each[precision, "refused"] for name, each in counts.items()}
        listed = ", ".join(f"{name} {count}" for name, count in missed.items() if count)
        note = f"missed: {listed}; {total[precision, 'skipped']} of them skipped" if listed else ""
        work = f"{total['wrong']} wrong mutants refused: {words}"
        yield Row(work, _PEER, f"{target:.0%}", f"{ours:.1%}", f"{theirs:.1%}", met=ours >= target, note=note)


def sound_rows(models: list[RealModel], scratch: Path) -> Iterator[Row]:
    results: dict[str, list[tuple[str, sound.Result]]] = {}
    with _devices(scratch / "home"):
        for model in models:
            for result in sound.Pushes(model, Path(tempfile.mkdtemp(dir=scratch))).results():
                results.setdefault(result.kind, []).append((model.name, result))
    for kind, found in results.items():
        refused = [name for name, result in found if result.check == "refused"]
        skipped = sum(result.check == "skipped" for _, result in found)
        peer = [result.allclose for _, result in found if result.allclose is not None]
        note = "; ".join([f"{skipped} skipped"] * bool(skipped) + [f"refused: {', '.join(refused)}"] * bool(refused))
        ours, theirs = f"{len(refused)} of {len(found)}", f"{peer.count(False)} of {len(peer)}" * bool(peer)
        yield Row(f"sound builds refused: {kind}", _PEER * bool(peer), "none", ours, theirs, met=not refused, note=note)


@contextmanager
def _devices(home: Path) -> Iterator[None]:
    """`local`, and an agent on an emulated aarch64 Python."""
    (home / "devices").mkdir(parents=True)
    os.environ.update(EDGEHAUL_HOME=str(home), EDGEHAUL_DEVICES=str(home / "devices"))
    (home / f"devices/{sound.ARM}.toml").write_text(f'python = "{_arm_python()}"\n')
    try:
        yield
    finally:
        subprocess.run([sys.executable, "-m", "edgehaul", "agent", "stop", "-d", "local", "-d", sound.ARM], check=True)


def _arm_python() -> Path:
    folder = cache_folder("arm")
    python = Path(subprocess.check_output([ROOT / "scripts/arm-python", folder], text=True).strip())
    libraries = python.parents[1] / "lib/python3/dist-packages"
    if not (libraries / "onnxruntime").exists():
        wheels = ["--python-platform", "aarch64-manylinux_2_28", "--target", libraries, "onnxruntime", "grpcio"]
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", *wheels], check=True)
    return python
