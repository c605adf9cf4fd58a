"""Trains a small classifier of handwritten digits, for docs/pytorch.md. Needs `pip install torch scikit-learn pillow`.

It writes digits.pt2, and three folders of pictures that share none: calibration/, samples/ and val/.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

SIDE = 16
HELD_OUT = {"val": 300, "samples": 20}
CALIBRATION = 100


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def trained(x: torch.Tensor, y: torch.Tensor) -> nn.Module:
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 2, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(8):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    small = (digits.images * 255 / 16).astype(np.uint8)
    pictures = [Image.fromarray(each).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for each in small]
    x, y = torch.from_numpy(np.stack(pictures))[:, None] / 255, torch.from_numpy(digits.target)
    sizes = [*HELD_OUT.values(), len(x) - sum(HELD_OUT.values())]
    val, samples, train = torch.randperm(len(x)).split(sizes)

    model = trained(x[train], y[train])
    torch.export.save(torch.export.export(model, (torch.zeros(1, 1, SIDE, SIDE),)), "digits.pt2")

    for name, numbers in {"val": val, "samples": samples, "calibration": train[:CALIBRATION]}.items():
        for number in numbers.tolist():
            folder = Path(name, str(digits.target[number]) if name == "val" else "")
            folder.mkdir(parents=True, exist_ok=True)
            pictures[number].save(folder / f"{number}.png")
    right = int((model(x[val]).argmax(1) == y[val]).sum())
    print(f"wrote digits.pt2; in PyTorch it gets {right} of {len(val)} pictures in val/ right")


if __name__ == "__main__":
    main()
