"""A 1080p JPEG to predictions over HTTP, beside Pillow, NumPy and ONNX Runtime in the caller's own process."""

from __future__ import annotations

import io
import json
import tempfile
import threading
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import edgehaul
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from peers.checking.models import DATA
from peers.rounds import Row
from peers.serving_peers import free_port
from peers.throughput import compared_rates

MODELS = {
    "UltraFace": ("onnx/ultraface_rfb320.onnx", "detect", (320, 240), 127.0, 128.0),
    "SqueezeNet": ("onnx/squeezenet_fp16.onnx", "classify", (224, 224), 115.0, 58.0),
}


def measure() -> list[Row]:
    photograph = Image.open(next((DATA / "vdsr/set5").glob("baby*"))).convert("RGB")
    photograph.resize((1920, 1080), Image.Resampling.LANCZOS).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    with tempfile.TemporaryDirectory() as folder:
        home, address = Home(Path(folder), Path(folder, "devices")), f"127.0.0.1:{free_port()}"
        home.devices.mkdir()
        (home.devices / "bench.toml").write_text(f'http_address = "{address}"')
        try:
            with edgehaul.Device(Inventory(home.devices).get("bench"), home) as device:
                return [
                    row for title in MODELS for row in _rates(device, address, Path(folder), title, jpeg.getvalue())
                ]
        finally:
            control.stop(home.store_of("bench"))


def _rates(device: edgehaul.Device, address: str, folder: Path, title: str, jpeg: bytes) -> Iterator[Row]:
    source, task, size, mean, std = MODELS[title]
    edgehaul.compile(DATA / source, path := folder / "model.onnx", device=device)
    (labels := folder / "labels.txt").write_text("background\nface")
    detecting = {"labels": labels, "min_score": 0.7} if task == "detect" else {}
    device.push(path, compile=False, task=task, images=edgehaul.ImageOptions(mean=(mean,), std=(std,)), **detecting)
    session, local = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), threading.local()
    spec = device.describe("model").inputs[0]

    def ours() -> float:
        connection = vars(local).setdefault("connection", HTTPConnection(address))
        connection.request("POST", "/v2/models/model/predict", jpeg)
        return json.load(connection.getresponse())["predictions"][0]["score"]

    def theirs() -> float:
        picture = Image.open(io.BytesIO(jpeg)).convert("RGB").resize(size, Image.Resampling.BILINEAR)
        x = ((np.asarray(picture, np.float32) - mean) / std).transpose(2, 0, 1)[np.newaxis].astype(spec.dtype)
        scores = session.run(None, {spec.name: x})[0]
        likely = scores[0, scores[0, :, 1] > 0.7, 1] if task == "detect" else scores.ravel()
        return float(likely[np.argsort(-likely)[:5]][0])

    np.testing.assert_allclose(ours(), theirs(), atol=0.05)
    yield from compared_rates(title, {"ours": ours, "theirs": theirs}, 1.0)
    device.remove("model")
