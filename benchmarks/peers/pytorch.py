"""A timm classifier from its `.pt2` to `predict`, beside timm's own transform and model."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

import edgehaul
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from peers.models import python_with
from peers.rounds import Row, cache_folder

MODEL = "resnet18.a1_in1k"
FEWEST_PICTURES = 50
_PEER = ("torch==2.14.1", "torchvision==0.29.1", "timm==1.0.29", "scikit-image==0.26.0", "scikit-learn")
_WALLPAPERS = ("mate-backgrounds", "lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04")
_EXPORT = Path(__file__).resolve().parents[2] / "examples/export_timm.py"
_TIMEOUT_S = 1800

TopClasses = list[tuple[int, float]]
"""The index and the score of each picture's best class."""


def measure() -> list[Row]:
    python = python_with("timm", _PEER)
    pictures = _pictures(python.parents[1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _run([python, _EXPORT, MODEL], folder)
        theirs = json.loads(_run([python, "-P", Path(__file__).with_name("timm_peer.py"), MODEL, *pictures], folder))
        from_files, from_pixels = _predictions(folder, pictures)
    return [
        _row("from the file", pictures, from_files, theirs),
        _row("from the pixels that Pillow decodes", pictures, from_pixels, theirs),
    ]


def _row(work: str, pictures: list[Path], ours: TopClasses, theirs: list[list[float]]) -> Row:
    results = list(zip(pictures, ours, theirs, strict=True))
    others = [path.name for path, (index, _), scores in results if scores[index] < max(scores)]
    gap = max(abs(score - scores[index]) for _, (index, score), scores in results)
    return Row(
        f"ResNet-18, {work}",
        "timm",
        target="the same top class on all",
        ours=f"the same top class on {len(pictures) - len(others)}",
        theirs=f"{len(pictures)} pictures",
        met=not others and len(pictures) >= FEWEST_PICTURES,
        note=f"its score differs by at most {gap:.2g}" + f"; another class on {', '.join(others)}" * bool(others),
    )


def _predictions(folder: Path, pictures: list[Path]) -> tuple[TopClasses, TopClasses]:
    home = Home(folder / "home", folder / "devices")
    try:
        with edgehaul.Device(Inventory(home.devices).get("local"), home) as device:
            pushed = device.push(folder / "resnet18/resnet18.pt2", labels=folder / "resnet18/labels.txt")
            assert pushed.check == "passed", pushed

            def top_classes(given: Iterable[Path | Image.Image]) -> TopClasses:
                return [(best.index, best.score) for best in (device.predict("resnet18", each)[0] for each in given)]

            return top_classes(pictures), top_classes(Image.open(path).convert("RGB") for path in pictures)
    finally:
        control.stop(home.store_of("local"))


def _pictures(environment: Path) -> list[Path]:
    """Every JPEG and PNG of the packages, except those with an alpha channel, which timm drops and Edgehaul blends."""
    wallpapers = cache_folder("wallpapers")
    if not (wallpapers / "ready").exists():
        _run(["apt-get", "-qq", "download", *_WALLPAPERS], wallpapers)
        for package in wallpapers.glob("*.deb"):
            _run(["dpkg-deb", "-x", package, "."], wallpapers)
        (wallpapers / "ready").touch()
    (site,) = environment.glob("lib/python*/site-packages")
    folders = (wallpapers, site / "skimage/data", site / "sklearn/datasets/images")
    files = (path for folder in folders for path in sorted(folder.rglob("*")) if not path.is_symlink())
    return [path for path in files if path.suffix in (".jpg", ".png") and not _has_alpha(path)]


def _has_alpha(path: Path) -> bool:
    with Image.open(path) as picture:
        return picture.has_transparency_data


def _run(command: list[str | Path], folder: Path) -> bytes:
    variables = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output(command, cwd=folder, env=variables, timeout=_TIMEOUT_S)
