"""Drives Rockchip's toolkit. The toolchain's Python runs this file, so it imports nothing of Edgehaul.

It works in its current folder, on the `job.json` that `ToolkitJob` wrote there. With a socket's descriptor as its
argument, it then stays: it sends a byte when it is ready, and answers sample 0 again for each byte that it receives.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

_PR_SET_PDEATHSIG = 1


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    job = json.loads(Path("job.json").read_text(encoding="utf-8"))
    toolkit = _built(job)
    if job["export"]:
        _require("export_rknn", toolkit.export_rknn(job["export"]))
    if job["samples"] or sys.argv[1:]:
        _require("init_runtime", toolkit.init_runtime())  # With no target, this is the simulator.
    for sample in range(job["samples"]):
        _simulate(toolkit, sample)
    for descriptor in map(int, sys.argv[1:]):
        while os.write(descriptor, b".") and os.read(descriptor, 1):
            _simulate(toolkit, 0)


def _built(job: dict[str, Any]) -> Any:
    sys.path.append(str(Path(sys.prefix, "set-apart")))
    from rknn.api import RKNN

    toolkit, shapes = RKNN(), job["input_shapes"]
    hybrid = {"auto_hybrid_cos_thresh": job["min_cosine"]} if job["min_cosine"] else {}
    custom_string = job["custom_string"] or None
    _require("config", toolkit.config(target_platform=job["platform"], custom_string=custom_string, **hybrid))
    fixed = {"inputs": list(shapes), "input_size_list": list(shapes.values())} if shapes else {}
    _require("load_onnx", toolkit.load_onnx(job["model"], **fixed))
    dataset = _dataset(job["calibration"]) if job["calibration"] else None
    _require("build", toolkit.build(do_quantization=dataset is not None, dataset=dataset, auto_hybrid=bool(hybrid)))
    return toolkit


def _dataset(calibration: str) -> str:
    """The toolkit reads a list with one line for each sample, which names one file for each input."""
    lines: dict[str, list[str]] = {}
    with np.load(calibration) as archive:
        for name in archive.files:
            np.save(f"calibration-{name}.npy", _narrowed(archive[name]))
            lines.setdefault(name.partition("-")[0], []).append(f"calibration-{name}.npy")
    Path("dataset.txt").write_text("".join(" ".join(line) + "\n" for line in lines.values()))
    return "dataset.txt"


def _simulate(toolkit: Any, sample: int) -> None:
    with np.load(f"inputs-{sample}.npz") as archive:
        inputs = [_narrowed(archive[name]) for name in archive.files]
    # To the toolkit, "nchw" is the ONNX model's own order of axes.
    outputs = toolkit.inference(inputs, data_format=["nchw"] * len(inputs))
    _require("inference", outputs is None)
    np.savez(f"outputs-{sample}.npz", *outputs)


def _narrowed(array: Any) -> Any:
    """The toolkit turns every float of a model into float32."""
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _require(step: str, status: int) -> None:
    if status:
        sys.exit(f"{step} failed")


if __name__ == "__main__":
    main()
