"""Fetch MiniLM and ResNet-18 from Hugging Face for the benchmarks, and tokenize MiniLM's text.

Usage: python benchmarks/tuning_models.py FOLDER
Run it in an environment of its own, with torch, safetensors, huggingface_hub, tokenizers<1, onnx and numpy.
"""

import argparse
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

TOKENS, PASSAGES = 128, 32
MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"


class Block(nn.Module):
    """The attributes are named as the published weights are."""

    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(before, after), Block(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def export_resnet(path):
    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["x"], output_names=["y"], opset_version=17, dynamo=False)


def write_passages(folder):
    """English that every Python has: the openings of the language reference's topics."""
    # The published file pads and truncates to 128 tokens.
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    words = (" ".join(filter(str.isalpha, topics[name].split())) for name in sorted(topics))
    rows = dict.fromkeys(tuple(ids) for text in words if np.count_nonzero(ids := tokenizer.encode(text).ids) == TOKENS)
    folder.mkdir(exist_ok=True)
    for number, row in enumerate(list(rows)[:PASSAGES]):
        ids = np.array([row], np.int64)
        np.savez(folder / f"{number}.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=0 * ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx")
    write_passages(folder / "passages")
    export_resnet(folder / "resnet18.onnx")


if __name__ == "__main__":
    main()
