"""The manual's pages, and the code in them."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return _FENCED.findall(page.read_text())


def prose(page):
    return _FENCED.sub("", page.read_text())


def commands(block):
    """The arguments of each `deploy` line, and the output that the block shows under it."""
    for step in re.split(r"^(?=\$ |deploy )", block.replace("\\\n", " "), flags=re.MULTILINE):
        line, _, below = step.partition("\n")
        if line.removeprefix("$ ").startswith("deploy "):
            words = shlex.split(line.removeprefix("$ "), comments=True)[1:]
            arguments = list(takewhile(lambda word: word not in ("<", ">", "|", "&&"), words))
            yield arguments, below if line.startswith("$ ") else ""
