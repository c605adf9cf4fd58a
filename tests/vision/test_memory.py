"""Labelled pictures stream, so memory hardly depends on their number."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image

from support.vision import encoded, finder, write_coco

MAX_GROWTH_BYTES = 16 * 2**20
"""Even 1,500 further pictures have 30 MB. Their names and outcomes stay, and so do gRPC's buffers."""


def labelled(root, count, task):
    """One picture of 20 kB under many names."""
    (root / "red").mkdir(parents=True)
    (first := root / "red/0.png").write_bytes(encoded(Image.new("RGB", (32, 32), "red"), "PNG") + os.urandom(20_000))
    files = [first, *(root / f"red/{number}.png" for number in range(1, count))]
    for file in files[1:]:
        file.hardlink_to(first)
    boxes = {file: [(0, (0, 0, 32, 32))] for file in files}
    return root if task == "classify" else write_coco(root / "red/val.json", boxes, ["red", "green", "blue"])


def peaks(board, *arguments):
    """The highest resident memory of the command, of the agent, and of any worker."""
    command = subprocess.Popen([sys.executable, "-m", "edgehaul", *arguments, "-d", "board"], stdout=subprocess.DEVNULL)
    agent, found = board.agent, dict.fromkeys(["host", "agent", "worker"], 0)
    while command.poll() is None:
        workers = [("worker", each.pid) for each in agent.children(recursive=True)]
        for role, pid in [("host", command.pid), ("agent", agent.pid), *workers]:
            with suppress(OSError, psutil.Error):
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    found[role] = max(found[role], 1024 * int(peak[1]))
        time.sleep(0.1)
    assert command.returncode == 0 and all(found.values())
    return found


@pytest.mark.parametrize(("task", "count"), [("classify", 10_000), ("detect", 2_000)])
def test_memory_does_not_grow_from_500_pictures_on(board, colours, save, labels, tmp_path, task, count):
    board.push(model := colours if task == "classify" else finder(save, "yolov8"), labels=labels, threads=1)
    command = ["evaluate", "net"] if task == "classify" else ["push", model, "--labels", labels, "--min-accuracy", "0"]
    few, many = (peaks(board, *command, "--data", labelled(tmp_path / str(n), n, task)) for n in (500, count))
    growth = {role: many[role] - few[role] for role in few}
    assert max(growth.values()) < MAX_GROWTH_BYTES, growth
