"""A strict stand-in for AscendCL, written from Huawei's source. Passing against it proves nothing about a chip.

It refuses calls out of order, without the thread's context, or with a wrong handle, size or kind of copy. As a card
it gives out addresses that the host cannot read. It allows one aclInit, and nothing after aclFinalize.

The host takes it for a real device, so that tests reach that code. Its CANN version, which every description shows,
is "stand-in".
"""

import hashlib
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from support.ascend.tables import ROUND_TO_FLOAT16, SPARSE_OUTPUTS, write_table
from support.tools import built, program

__all__ = ["ROUND_TO_FLOAT16", "SPARSE_OUTPUTS", "StandIn", "compile_library", "install_stand_in"]

_HERE = Path(__file__).parent


def install_stand_in(folder, monkeypatch, soc="Ascend310B4", *, on_chip=False, devices=1, float16=False, layout="one"):
    """Make `folder` the CANN that this process, and any agent started from now on, finds. An atc goes in its `bin`.

    The stand-in learns the tensors of any real or synthetic `.om`. Output k, if it is a float, is the Relu of input k
    (counted round), whose elements repeat or end early to fit; other outputs are zeros. Results are rounded to float16
    for every model with `float16=True`, or for one made by `write_om(..., weights=ROUND_TO_FLOAT16)`. An input with
    one None and a `size_bytes` has the shape range that fills that size; any other None is unbounded.
    Dynamic AIPP is applied before the Relu. With `weights=SPARSE_OUTPUTS`, only positive results are written.

    `on_chip` is the run mode of boards. `layout` is "one" for libascendcl.so, "old" for that without its newer
    functions or a profiler, or "split" for the newest libraries, which need a worker's LD_LIBRARY_PATH.
    """
    sources = b"".join(path.read_bytes() for path in [*sorted(_HERE.glob("*.[ch]")), Path(__file__)])
    libraries = built(f"ascend-{layout}-{hashlib.sha256(sources).hexdigest()[:12]}", lambda into: _build(into, layout))
    # Each copy is a library of its own, so tests in one process share no state.
    shutil.copytree(libraries, folder / "lib64", dirs_exist_ok=True)
    (folder / "tables").mkdir()
    (folder / "record").touch()
    (folder / "version.info").write_text("Version=stand-in\n")
    (folder / "settings").write_text(f"{soc} {int(on_chip)} {devices}\n")
    command = shlex.join(map(str, [sys.executable, _HERE / "tables.py", folder / "tables", float16]))
    (folder / "learn").write_text(f'exec {command} "$1"\n')
    monkeypatch.setenv("ASCEND_HOME_PATH", str(folder))
    return StandIn(folder, float16)


@dataclass
class Record:
    """What one process did. `leaks` is counted as it exits, and is None until then."""

    calls: list = field(default_factory=list)
    failed: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    held: int = 0
    leaks: int | None = None


@dataclass(frozen=True)
class StandIn:
    root: Path
    float16: bool

    def learn(self, model):
        """Spares the library the start of a Python when it first meets this model."""
        write_table(self.root / "tables", self.float16, model)
        return model

    def fail(self, function, code=500000, nth=0):
        """Make `function`, or any for "*", fail at its nth call from now, or at each. A release still takes effect."""
        (self.root / "fault").write_text(f"{function} {nth} {code}\n")

    def heal(self):
        (self.root / "fault").unlink()

    def records(self):
        """One for each process that used the library, the oldest first."""
        records = {}
        for line in (self.root / "record").read_text().splitlines():
            pid, kind, detail = line.split(" ", 2)
            record = records.setdefault(pid, Record())
            if kind in ("held", "exit"):
                setattr(record, "held" if kind == "held" else "leaks", int(detail))
            else:
                {"call": record.calls, "failed": record.failed, "violation": record.violations}[kind].append(detail)
        return list(records.values())


def compile_library(path, *arguments, needs=()):
    """`needs` are the names of libraries beside `path`, which the loader must find by itself."""
    links = ["-Wl,--no-as-needed", f"-L{path.parent}", *(f"-l:{name}" for name in needs), "-ldl"]
    command = [program("cc"), "-shared", "-fPIC", "-Wall", "-Wl,-Bsymbolic", "-o", path, "-xc", "/dev/null"]
    subprocess.run([*command, *arguments, *links], check=True, timeout=120)


def _build(folder, layout):
    folder.mkdir()
    runtime, models, profiler = _HERE / "runtime.c", [_HERE / "models.c", _HERE / "aipp.c"], _HERE / "profiler.c"
    if layout == "split":
        compile_library(folder / "libgraph.so")
        compile_library(folder / "libacl_rt.so", runtime, needs=["libgraph.so"])
        compile_library(folder / "libacl_mdl.so", *models, needs=["libacl_rt.so"])
        compile_library(folder / "libmsprofiler.so", profiler, needs=["libacl_rt.so"])
    else:
        compile_library(
            folder / "libascendcl.so", runtime, *models, *{"one": [profiler], "old": ["-DOLD_RELEASE"]}[layout]
        )
