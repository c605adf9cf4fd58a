"""Runs in the `ncnn` toolchain's Python, where a crash of pnnx or of ncnn ends nothing else.

`pnnx ARGUMENTS` starts the converter. `run ROOT MODEL SAMPLES` answers each `.npz` file in turn, with one that ends in
`.answer`, or with a text that ends in `.refusal`. ROOT is the folder that holds `edgehaul_core`.
"""

import os
import sys
from importlib.metadata import distribution
from pathlib import Path

ANSWER, REFUSAL = ".answer", ".refusal"


def convert(*arguments: str) -> None:
    # The package's own launcher imports PyTorch, which the program does not need.
    program = str(distribution("pnnx").locate_file("pnnx/pnnx"))
    os.execv(program, [program, *arguments])


def run(root: str, model: str, *samples: str) -> None:
    import ncnn  # noqa: F401  The toolchain's libraries are imported before the host's can be found.
    import numpy  # noqa: F401

    sys.path.append(root)
    from edgehaul_core.errors import EdgehaulError
    from edgehaul_core.runtimes.ncnn_session import NcnnSession
    from edgehaul_core.tensor_bytes import read_npz, write_npz

    try:
        session = NcnnSession(Path(model), threads=1)
    except EdgehaulError as error:
        sys.exit(error.message)
    for sample in map(Path, samples):
        try:
            write_npz(draft := sample.with_suffix(".draft"), session.run(read_npz(sample)))
            draft.rename(sample.with_suffix(ANSWER))
        except (EdgehaulError, ValueError) as error:
            sample.with_suffix(REFUSAL).write_text(getattr(error, "message", str(error)), encoding="utf-8")


if __name__ == "__main__":
    (convert if sys.argv[1] == "pnnx" else run)(*sys.argv[2:])
