"""Pages work from top to bottom, with agents on this machine in the boards' places."""

import re

import numpy as np
from PIL import Image

import edgehaul
from support import models, pages
from support.board import deploy

RUN = {"example", "push", "doctor", "describe", "run", "rollback", "history"}
# The first needs a board, and the second lasts until Ctrl-C, so the test opens its endpoint through the API.
LEFT_OUT = {"device", "forward"}
GUIDES = ("compiler", "quantization", "profiling", "rollouts")
# There is one device, and a test neither waits nor judges speed.
OTHER_VALUES = {"--device": "pi", "--duration": "0.1", "--max-slowdown": "1e9"}


def without_figures(text):
    return re.sub(r"\d[\d.]*(e[-+]\d+)?", "N", text)


def run_python(code):
    with edgehaul.connect("local") as device, device.forward() as endpoint:
        exec(code.replace('"pi"', '"local"').replace("127.0.0.1:8001", endpoint), {})


def test_a_new_user_can_follow_the_pages(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (24, 16), "teal").save("small.jpg")
    met = set()
    for language, text in [*pages.blocks(pages.README), *pages.blocks(pages.ROOT / "docs/first-board.md")]:
        if language == "python":
            run_python(text)
            assert capsys.readouterr().out == "(1, 1, 32, 32)\n"
        for arguments, shown in pages.commands(text):
            met.add(arguments[0])
            if arguments[0] in RUN:
                printed = deploy(*("local" if word == "pi" else word for word in arguments)).stdout
                assert not shown or without_figures(printed) == without_figures(shown)

    assert met == RUN | LEFT_OUT
    with np.load("out.npz") as saved:
        assert saved["y"].shape == (1, 1, 16, 24)
    with edgehaul.connect("local") as device:
        assert [(model.name, model.version) for model in device.models()] == [("vdsr", 1)]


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
