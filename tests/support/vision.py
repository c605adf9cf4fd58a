"""Models whose predictions for a picture are known."""

import io
import json

import numpy as np
from PIL import Image

COLOURS = "g (float[n, 3, 8, 8] x) => (float[n, 3] y) { p = GlobalAveragePool(x)  f = Flatten(p)  y = Gemm(f, w) }"
RED, BLUE = (255, 0, 0), (0, 0, 255)
# One box about the bright pixels of a 64 x 64 input, for the class of their colour, and a worse copy of it.
FINDER = """g (float[1, 3, 64, 64] x) => ({outputs}) <float half = {{0.5}}, float big = {{64}}, float one = {{1}}> {{
    bright = ReduceMax<axes = [1]>(x)  on = Greater(bright, half)
    xs = Where(on, columns, big)  left = ReduceMin<keepdims = 0>(xs)
    ys = Where(on, rows, big)  top = ReduceMin<keepdims = 0>(ys)
    xe = Where(on, columns, one)  last_x = ReduceMax<keepdims = 0>(xe)  right = Add(last_x, one)
    ye = Where(on, rows, one)  last_y = ReduceMax<keepdims = 0>(ye)  bottom = Add(last_y, one)
    a = Mul(left, of_left)  b = Mul(top, of_top)  c = Mul(right, of_right)  d = Mul(bottom, of_bottom)
    found = Sum(a, b, c, d)
    peak = ReduceMax<axes = [2, 3], keepdims = 0>(x)  classes = Mul(peak, weights)
    {end}
}}"""
LAYOUTS = {
    "yolov5": ("float[1, 40, 8] y", "y = Concat<axis = 2>(found, objects, classes)"),
    "yolov8": ("float[1, 7, 40] y", "t = Concat<axis = 2>(found, classes)  y = Transpose<perm = [0, 2, 1]>(t)"),
    "xyxy": ("float[1, 40, 3] scores, float[1, 40, 4] boxes", "scores = Identity(classes)  boxes = Div(found, big)"),
}


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def finder(save, layout):
    edges = np.eye(4) if layout == "xyxy" else [[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]]
    weights = {
        f"of_{name}": np.tile(np.float32(row), (1, 40, 1))
        for name, row in zip(("left", "top", "right", "bottom"), edges, strict=True)
    }
    steps = np.arange(64, dtype=np.float32)
    weights |= {
        "columns": steps,
        "rows": steps[:, None],
        "weights": np.float32([0.9, 0.8] + [0.01] * 38).reshape(1, 40, 1),
    }
    weights |= {"objects": np.full((1, 40, 1), 0.5, np.float32)} if layout == "yolov5" else {}
    outputs, end = LAYOUTS[layout]
    return save(FINDER.format(outputs=outputs, end=end), "net.onnx", **weights)


def collages(photos, folder, count):
    """Pictures of a person and a bird among `photos`, which is Set5, each at its own place and size."""
    rng, subjects = np.random.default_rng(0), [Image.open(photos / f"{name}.bmp") for name in ("woman", "bird")]
    folder.mkdir()
    for number in range(count):
        picture = Image.new("RGB", (480, 320), tuple(rng.integers(90, 200, 3).tolist()))
        for side, subject in zip(rng.permutation(2), subjects, strict=True):
            scale = rng.uniform(0.55, 0.8)
            resized = subject.resize((round(subject.width * scale), round(subject.height * scale)))
            picture.paste(resized, (240 * side + rng.integers(240 - resized.width), rng.integers(320 - resized.height)))
        picture.save(folder / f"{number}.jpg", quality=95)
    return sorted(folder.iterdir())


def write_coco(path, boxes_by_file, names):
    """`boxes_by_file` has pairs of a class's index and its corners."""
    boxes = [
        {"image_id": number, "category_id": index, "bbox": [left, top, right - left, bottom - top]}
        for number, found in enumerate(boxes_by_file.values())
        for index, (left, top, right, bottom) in found
    ]
    images = [{"id": number, "file_name": file.name} for number, file in enumerate(boxes_by_file)]
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": boxes}))
    return path
