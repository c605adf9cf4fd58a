"""Saves one of timm's ImageNet classifiers for `deploy push`. Needs `pip install timm`.

    python export_timm.py resnet18.a1_in1k

This downloads the weights, and writes resnet18/resnet18.pt2 with its labels.txt and config.json. A push reads from
config.json how to prepare a picture.
"""

import argparse
import json
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="timm's name, such as resnet18.a1_in1k")
    model = timm.create_model(parser.parse_args().model, pretrained=True).eval()
    settings = model.pretrained_cfg
    if not (subset := infer_imagenet_subset(model)):
        parser.error("that model does not classify ImageNet's classes")
    name = settings["architecture"]
    (folder := Path(name)).mkdir(exist_ok=True)

    program = torch.export.export(model, (torch.zeros(1, *settings["input_size"]),))
    torch.export.save(program, folder / f"{name}.pt2")

    config = {"architecture": name, "num_classes": model.num_classes, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    labels = ImageNetInfo(subset).label_descriptions()
    (folder / "labels.txt").write_text("\n".join(labels), encoding="utf-8")
    print(f"wrote {name}.pt2, config.json and labels.txt to {folder}/")


if __name__ == "__main__":
    main()
