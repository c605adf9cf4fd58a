"""The README and the first board's page work from top to bottom, with the local agent in the board's place."""

import re

import numpy as np
from PIL import Image

import edgehaul
from support import pages
from support.board import deploy

RUN = {"example", "push", "doctor", "describe", "run", "rollback", "history"}
# The first needs a board, and the second lasts until Ctrl-C, so the test opens its endpoint through the API.
LEFT_OUT = {"device", "forward"}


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
