"""What `deploy tune` gains on three models, with one thread, for the CPU that runs this.

Usage: python benchmarks/tuning.py VDSR_FOLDER MODELS_FOLDER [--time-limit SECONDS] [--models vdsr,minilm,resnet18]
VDSR_FOLDER holds vdsr.onnx and set5/. benchmarks/tuning_models.py fills MODELS_FOLDER.
The result is measured again here, apart from the tuner, and on samples that it never saw.
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import edgehaul
from edgehaul.cli.views.tuning import show_tuning
from edgehaul.release.tune_options import TuneOptions
from edgehaul_core.comparison import Tolerance
from edgehaul_core.comparison.judge import Judge
from quantization import cpu_time_s, on_one_thread

ROUNDS, SCALE = 15, 3
IMAGENET_MEAN, IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@dataclass
class Case:
    model: Path
    samples: list
    budget: dict
    target: float


def set5(folder):
    return [Image.open(path).convert("RGB") for path in sorted(folder.glob("set5/*.bmp"))]


def luma_pair(picture):
    """The luma as VDSR gets it, shrunk and enlarged again, and the true one."""
    luma = (np.asarray(picture, np.float32) @ np.float32([65.481, 128.553, 24.966]) / 255 + 16) / 255
    height, width = (side - side % SCALE for side in luma.shape)
    truth = luma[:height, :width]
    small = Image.fromarray(truth).resize((width // SCALE, height // SCALE), Image.Resampling.BICUBIC)
    return np.array(small.resize((width, height), Image.Resampling.BICUBIC)), truth


def crops(arrays, side, count):
    random = np.random.default_rng(0)
    for number in range(count):
        array = arrays[number % len(arrays)]
        top, left = (random.integers(size - side + 1) for size in array.shape[:2])
        yield np.ascontiguousarray(array[top : top + side, left : left + side])


def case_of(name, vdsr, models):
    if name == "vdsr":
        blurred = [luma_pair(picture)[0] for picture in set5(vdsr)]
        key = on_one_thread(vdsr / "vdsr.onnx").inputs[0].name
        samples = [{key: crop[None, None]} for crop in crops(blurred, 96, 15)]
        return Case(vdsr / "vdsr.onnx", samples, {"min_snr_db": 46}, 3.0)
    if name == "minilm":
        samples = [dict(np.load(path)) for path in sorted(models.glob("passages/*.npz"))]
        return Case(models / "minilm.onnx", samples, {"min_cosine": 0.99}, 2.0)
    pictures = [(np.asarray(picture, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD for picture in set5(vdsr)]
    samples = [{"x": crop.transpose(2, 0, 1)[None].copy()} for crop in crops(pictures, 224, 96)]
    return Case(models / "resnet18.onnx", samples, {"min_top1": 0.94}, 2.8)


def mean_psnr_db(session, folder):
    figures = []
    for blurred, truth in map(luma_pair, set5(folder)):
        (output,) = session.run({session.inputs[0].name: blurred[None, None]}).values()
        error = (output[0, 0].clip(0, 1) - truth)[SCALE:-SCALE, SCALE:-SCALE]
        figures.append(-10 * np.log10(np.mean(error**2)))
    return statistics.fmean(figures)


def measure(original, tuned, samples):
    pairs = [(tuned.run(sample), original.run(sample)) for sample in samples]
    figures = [Judge(Tolerance()).add(ours, theirs)[0] for ours, theirs in pairs]
    top1 = [np.mean(ours[name].argmax(-1) == theirs[name].argmax(-1)) for ours, theirs in pairs for name in ours]
    ratios = [cpu_time_s(original, samples[0]) / cpu_time_s(tuned, samples[0]) for _ in range(ROUNDS)]
    return (
        f"speed-up {statistics.median(ratios):.2f}; on {len(samples)} unseen samples "
        f"{statistics.fmean(figure.snr_db for figure in figures):.1f} dB, "
        f"cosine {statistics.fmean(figure.cosine for figure in figures):.4f}, top-1 {statistics.fmean(top1):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdsr", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time-limit", type=float, default=300)
    parser.add_argument("--models", default="vdsr,minilm,resnet18")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EDGEHAUL_HOME"] = scratch
        with edgehaul.connect("local") as device:
            try:
                for name in arguments.models.split(","):
                    case, output = case_of(name, arguments.vdsr, arguments.folder), Path(scratch, f"{name}.onnx")
                    seen = 2 * len(case.samples) // 3
                    options = TuneOptions(time_limit_s=arguments.time_limit, **case.budget)
                    tuning = device.tune(case.model, output, options, inputs=case.samples[:seen], threads=1)
                    show_tuning(name, tuning)
                    original, tuned = on_one_thread(case.model), on_one_thread(output)
                    print(f"{name}: {measure(original, tuned, case.samples[seen:])}; the target is {case.target}")
                    if name == "vdsr":
                        before, after = (mean_psnr_db(session, arguments.vdsr) for session in (original, tuned))
                        print(f"{name}: PSNR on Set5 x{SCALE} {before:.3f} dB, tuned {after:.3f} dB")
                    print(f"{name}: load average {os.getloadavg()[0]:.1f}", *tuning.warnings, sep="; ", flush=True)
            finally:
                device.stop_agent()


if __name__ == "__main__":
    main()
