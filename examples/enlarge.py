"""Enlarge a picture with VDSR on a device.

    python enlarge.py small.png large.png --weights vdsr-weights --scale 3 --device board1

To make the folder of weights, clone https://github.com/twtygqyy/pytorch-vdsr, install PyTorch, and run this in the
clone. The checkpoint is a pickle, so loading it runs code from that repository.

    import os, numpy, torch
    net = torch.load("model/model_epoch_50.pth", map_location="cpu", weights_only=False)["model"]
    kernels = [parameter.detach().numpy() for parameter in net.parameters()]
    kernels.sort(key=lambda k: k.shape[1] - k.shape[0])  # 1 to 64 channels first, 64 to 1 last
    os.mkdir("vdsr-weights")
    for number, kernel in zip([*range(19), 20], kernels, strict=True):
        numpy.save(f"vdsr-weights/conv{number}_w.npy", kernel)
        numpy.save(f"vdsr-weights/conv{number}_b.npy", numpy.zeros(len(kernel), "float32"))
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import edgehaul

NAME = "vdsr-enlarge"
BICUBIC = Image.Resampling.BICUBIC
# A whole photograph's activations would not fit a small board. Each of the 20 layers sees one pixel further.
TILE, MARGIN = 256, 20
HOW = "`--help` says how to make the folder from the public pytorch-vdsr checkpoint."


def to_tensor(luma: Image.Image) -> np.ndarray:
    """The network was trained on video luma, which runs from 16 to 235, divided by 255."""
    return ((16 + np.asarray(luma, np.float32) * (219 / 255)) / 255)[None, None]


def to_luma(tensor: np.ndarray) -> Image.Image:
    return Image.fromarray(((tensor[0, 0] * 255 - 16) * (255 / 219)).round().clip(0, 255).astype(np.uint8))


def build(model: Path, weights: Path) -> None:
    command = [sys.executable, "-m", "edgehaul", "example", "vdsr", "--weights", weights, "-o", model]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(done.stderr.strip())


def require_trained(model: Path) -> None:
    """Random weights run as well as any, so ask for what only trained ones do: restore a blurred edge."""
    # Imported after edgehaul, which switches its telemetry off.
    import onnxruntime

    rows, columns = np.mgrid[-24:24, -24:24]
    disc = Image.fromarray(np.where(np.hypot(rows, columns) < 15, 200, 60).astype(np.uint8))
    sharp, blurred = to_tensor(disc), to_tensor(disc.resize((16, 16), BICUBIC).resize(disc.size, BICUBIC))
    (restored,) = onnxruntime.InferenceSession(model).run(None, {"x": blurred})
    if not np.mean((restored - sharp) ** 2) < 0.8 * np.mean((blurred - sharp) ** 2):
        sys.exit(f"error: these weights do not sharpen a test picture, so they are random or untrained. {HOW}")


def sharpen(device: edgehaul.Device, x: np.ndarray) -> np.ndarray:
    """What the network gives for the whole of `x`, computed tile by tile."""
    y = np.empty_like(x)
    for top, left in product(range(0, x.shape[2], TILE), range(0, x.shape[3], TILE)):
        above, before = min(top, MARGIN), min(left, MARGIN)
        tile = x[..., top - above : top + TILE + MARGIN, left - before : left + TILE + MARGIN]
        answer = device.run(NAME, {"x": tile})["y"]
        y[..., top : top + TILE, left : left + TILE] = answer[..., above : above + TILE, before : before + TILE]
    return y


def enlarge(picture: Image.Image, scale: int, device: edgehaul.Device) -> Image.Image:
    """Interpolation gives the size and the colours; the network adds the detail to the luma."""
    large = picture.convert("RGBA").resize((picture.width * scale, picture.height * scale), BICUBIC)
    luma, blue, red = large.convert("RGB").convert("YCbCr").split()
    result = Image.merge("YCbCr", (to_luma(sharpen(device, to_tensor(luma))), blue, red)).convert("RGB")
    if picture.has_transparency_data:
        result.putalpha(large.getchannel("A"))
    return result


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--weights", type=Path, metavar="DIR", help="trained weights; required")
    parser.add_argument("--scale", type=int, choices=(2, 3, 4), default=2)
    parser.add_argument("--device", default="local")
    options = parser.parse_args(arguments)
    if options.weights is None:
        parser.error(f"--weights is required, as random weights would only add noise. {HOW}")
    if options.output.suffix.lower() not in Image.registered_extensions() or not options.output.parent.is_dir():
        parser.error(f"{options.output} must name a picture, such as large.png, in a folder that exists")

    with Image.open(options.picture) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith(("I", "F")):
        parser.error(f"{options.picture} has more than 8 bits for each channel")
    with tempfile.TemporaryDirectory() as folder, edgehaul.connect(options.device) as device:
        model = Path(folder, "vdsr.onnx")
        build(model, options.weights)
        require_trained(model)
        device.push(model, name=NAME)
        result = enlarge(picture, options.scale, device)
    result.save(options.output)
    print(f"wrote {options.output}: {result.width} x {result.height}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (edgehaul.EdgehaulError, OSError, Image.DecompressionBombError) as error:
        sys.exit(f"error: {error}")
