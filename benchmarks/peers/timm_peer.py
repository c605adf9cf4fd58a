"""Prints timm's class probabilities for each picture, as JSON. Usage: timm_peer.py MODEL PICTURE..."""

import json
import sys

import timm
import torch
from PIL import Image

if __name__ == "__main__":
    name, *files = sys.argv[1:]
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model), is_training=False)
    with torch.no_grad():
        scores = [model(transform(Image.open(file).convert("RGB"))[None])[0].softmax(0).tolist() for file in files]
    print(json.dumps(scores))
