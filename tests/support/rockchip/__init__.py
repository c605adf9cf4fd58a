"""Stand-ins for a Rockchip board's runtime and driver, and for the toolkit. Passing against them proves no chip.

The runtime is written from the published interface. It refuses calls out of order, from two threads on one context, or
with a wrong handle, size, type or layout. It does not execute a model: output k is the Relu of input k (counted round),
in float16. Its version, which every description shows, ends in "stand-in".
"""

import hashlib
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class RockchipBoard:
    """`root` stands for `/`."""

    root: Path

    @property
    def worker_code(self):
        """For `Board.inject`."""
        return f"import pathlib, edgehaul_agent.backends.rknn as r; r.board.ROOT = pathlib.Path({str(self.root)!r})"

    def fail(self, function, code=-1):
        (self.root / "fault").write_text(f"{function} {code}")

    def record(self):
        return (self.root / "record").read_text().splitlines()

    def assert_clean(self):
        """No call broke a rule, and every context was destroyed."""
        record = self.record()
        assert [line for line in record if line.startswith("violation")] == []
        assert record.count("init") + record.count("dup") == record.count("destroy")


def install_runtime(root, monkeypatch, soc="rk3588", *, cores=3, runs="rk3588", version="2.5.0"):
    """Make `root` the board that this process finds. `soc` is its chip, and `runs` the chip of the models it takes."""
    from support.ascend import compile_library
    from support.tools import built

    def build(folder):
        folder.mkdir()
        compile_library(folder / "librknnrt.so", _HERE / "runtime.c")

    library = built(f"rknn-{hashlib.sha256((_HERE / 'runtime.c').read_bytes()).hexdigest()[:12]}", build)
    files = {
        "lib/librknnrt.so": (library / "librknnrt.so").read_bytes().replace(b"2.5.0-st", f"{version}-st".encode()),
        "proc/device-tree/compatible": f"radxa,rock\0rockchip,{soc}\0".encode(),
        "sys/class/drm/card0/device/uevent": b"DRIVER=rockchip-drm\n",
        "sys/class/drm/card1/device/uevent": b"DRIVER=RKNPU\nOF_NAME=npu\n",
        "dev/dri/card0": b"",
        "dev/dri/card1": b"",
        "chip": f"{runs} {cores}".encode(),
        "record": b"",
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    monkeypatch.setenv("RKNN_STAND_IN", str(root))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(root / "lib"), prepend=os.pathsep)
    monkeypatch.setattr("edgehaul_agent.backends.rknn.board.ROOT", root)
    return RockchipBoard(root)


def install_toolkit(real=False):
    """Give the present `EDGEHAUL_HOME` the stand-in toolkit, or Rockchip's, which is installed once for all tests."""
    import edgehaul
    from edgehaul.toolchains.specs import RKNN
    from support.tools import CACHE, ROOT

    toolchains = Path(os.environ["EDGEHAUL_HOME"], "toolchains")
    if real:
        (shared := CACHE / "rknn-toolchains").mkdir(parents=True, exist_ok=True)
        toolchains.symlink_to(shared)
        edgehaul.install_toolchain("rknn")
        return
    for folder in ("bin", "set-apart/rknn_toolkit2-stand_in.dist-info"):
        (toolchains / "rknn" / folder).mkdir(parents=True)
    (toolchains / "rknn/edgehaul-revision").write_text(RKNN.revision)
    path = shlex.quote(f"{ROOT / 'tests'}:{ROOT / 'agent'}")
    python = toolchains / "rknn/bin/python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(sys.executable)} -m {__name__}.toolkit "$@"\n')
    python.chmod(0o755)
