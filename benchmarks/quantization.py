"""Speed and accuracy of each quantization method on VDSR, for the CPU that runs this.

Usage: python benchmarks/quantization.py FOLDER [--min-snr-db N] [--methods static,fp16]
FOLDER holds vdsr.onnx and the pictures in set5/.
"""

import argparse
import platform
import re
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgehaul.check import Reference
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.options import QUANTIZATIONS, CompileOptions
from edgehaul.compiler.quantization.quantizer import quantize
from edgehaul.compiler.targets import TARGETS
from edgehaul_core.comparison import FLOAT16_TOLERANCE, Tolerance
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.runtimes.ort_session import OrtSession, session_options

SIDE, CALIBRATING, ROUNDS = 96, 3, 7


def blurred_crop(path):
    """The middle of the picture's luma, shrunk to a third and enlarged again."""
    luma = Image.open(path).convert("YCbCr").getchannel("Y")
    left, top = (luma.width - SIDE) // 2, (luma.height - SIDE) // 2
    small = luma.crop((left, top, left + SIDE, top + SIDE)).resize((SIDE // 3, SIDE // 3), Image.Resampling.BICUBIC)
    return np.asarray(small.resize((SIDE, SIDE), Image.Resampling.BICUBIC), np.float32)[None, None] / 255


def on_one_thread(path):
    options = session_options()
    options.intra_op_num_threads = 1
    return OrtSession(path, options)


def cpu_time_s(session, sample):
    start = time.process_time()
    session.run(sample)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--min-snr-db", type=float, default=26)
    parser.add_argument("--methods", default=",".join(QUANTIZATIONS))
    arguments = parser.parse_args()

    cpu = Path("/proc/cpuinfo").read_text()
    features = tuple(sorted(set(re.findall(r"\bavx(?:2|512_vnni|_vnni)\b", cpu))))
    target = replace(TARGETS["cpu"], machine=platform.machine(), cpu_features=features)
    print(*re.findall(r"model name\s*: (.*)", cpu)[:1], *features)

    source = arguments.folder / "vdsr.onnx"
    original = on_one_thread(source)
    crops = [{original.inputs[0].name: blurred_crop(path)} for path in sorted(arguments.folder.glob("set5/*.bmp"))]
    samples = tuple(crops[CALIBRATING:])
    expected = tuple(map(original.run, samples))
    for method in arguments.methods.split(","):
        tolerance = Tolerance(FLOAT16_TOLERANCE) if method == "fp16" else Tolerance(min_snr_db=arguments.min_snr_db)
        with tempfile.TemporaryDirectory() as scratch:
            draft, report = quantize(
                OnnxModel.read(source, {}),
                CompileConfig(CompileOptions(quantize=method), target),
                Reference(samples, expected, tolerance, generated=False),
                lambda: iter(crops[:CALIBRATING]),
                Path(scratch),
            )
            path = draft.write(Path(scratch) / "quantized.onnx")[-1]
            session, size = on_one_thread(path), path.stat().st_size / source.stat().st_size
        snr_db = min(Judge(tolerance).add(session.run(x), y)[0].snr_db for x, y in zip(samples, expected, strict=True))
        ratios = [cpu_time_s(original, samples[0]) / cpu_time_s(session, samples[0]) for _ in range(ROUNDS)]
        print(
            f"{method} ({report.scheme}): speed-up {statistics.median(ratios):.2f}, {snr_db:.1f} dB, size {size:.2f}, "
            f"{report.quantized_nodes} nodes, in float: {', '.join(report.kept_in_float) or 'none'}"
        )


if __name__ == "__main__":
    main()
