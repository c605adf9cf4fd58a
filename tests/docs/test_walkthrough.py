"""Pages work from top to bottom, with agents on this machine in the boards' places."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import edgehaul
from support import models, pages
from support.board import deploy
from support.toolchains import torch_archives

RUN = {"example", "push", "doctor", "describe", "run", "predict", "rollback", "history"}
# The first needs a board, and the second lasts until Ctrl-C, so the test opens its endpoint through the API.
LEFT_OUT = {"device", "forward"}
GUIDES = ("compiler", "quantization", "profiling", "rollouts")
# There is one device, and a test neither waits nor judges speed.
OTHER_VALUES = {"--device": "pi", "--duration": "0.1", "--max-slowdown": "1e9"}


def without_figures(text):
    return re.sub(r"\d[\d.]*(e[-+]\d+)?( [kM]B)?", "N", text)


def write_what_the_timm_example_does(folder):
    """A small archive stands in for ResNet-18, which would be a download."""
    folder.mkdir()
    shutil.copyfile(torch_archives() / "imagenet.pt2", folder / "resnet18.pt2")
    (folder / "labels.txt").write_text(
        "\n".join(["Egyptian cat", "tabby, tabby cat", *map("class {}".format, range(998))])
    )
    settings = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95, "crop_mode": "center"}
    settings |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    (folder / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": settings})
    )


def run_python(code):
    with edgehaul.connect("local") as device, device.forward() as endpoint:
        exec(code.replace('"pi"', '"local"').replace("127.0.0.1:8001", endpoint), {})


@pytest.mark.timeout(900)  # It may be the first to need PyTorch.
def test_a_new_user_can_follow_the_pages(toolchains, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("small.jpg", "cat.png"):
        Image.new("RGB", (24, 16), "teal").save(name)
    write_what_the_timm_example_does(tmp_path / "resnet18")
    met = set()
    for language, text in [*pages.blocks(pages.README), *pages.blocks(pages.ROOT / "docs/first-board.md")]:
        if language == "python":
            run_python(text)
            assert capsys.readouterr().out == ("Egyptian cat\n" if "predict" in text else "(1, 1, 32, 32)\n")
        for arguments, shown in pages.commands(text):
            met.add(arguments[0])
            if arguments[0] in RUN:
                printed = deploy(*("local" if word == "pi" else word for word in arguments)).stdout
                assert not shown or without_figures(printed) == without_figures(shown)

    assert met == RUN | LEFT_OUT
    with np.load("out.npz") as saved:
        assert saved["y"].shape == (1, 1, 16, 24)
    with edgehaul.connect("local") as device:
        assert [(model.name, model.version) for model in device.models()] == [("resnet18", 1), ("vdsr", 1)]


def test_the_commands_of_the_guides_succeed(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "net"):
        models.convolutional(tmp_path / f"{name}.onnx")
    for folder in ("samples", "pictures"):
        (tmp_path / folder).mkdir()
        for seed in range(4):
            pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
            Image.fromarray(pixels).save(f"{folder}/{seed}.png")
    (home / "devices/pi.toml").write_text('groups = ["line-a"]')
    with edgehaul.connect("pi") as device:
        for factor in (2, 3):
            device.push(models.scaling(tmp_path / str(factor) / "detector.onnx", factor))

    for guide in GUIDES:
        blocks = pages.blocks(pages.ROOT / f"docs/{guide}.md")
        shown = [arguments for _, text in blocks for arguments, _ in pages.commands(text)]
        assert shown, guide
        for arguments in shown:
            words = ["1" if word == "12" else word for word in arguments]  # There is no twelfth session.
            words += ["--runs", "30"] * (words[0] == "profile")
            deploy(*(OTHER_VALUES.get(flag, word) for flag, word in zip(["", *words], words, strict=False)))
