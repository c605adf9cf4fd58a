"""A picture, a label file, a model's configuration and a COCO file under fuzzing."""

import io
import json

from PIL import Image

from edgehaul.release.recipe.labels import read_labels, without_wordnet_ids
from edgehaul.release.recipe.stated import read_stated
from edgehaul.release.recipe.stored import recipe_text
from edgehaul.samples.labelled.coco import CocoData
from edgehaul_core.errors import UsageError
from edgehaul_core.tensors import TensorSpec
from edgehaul_core.vision.preprocess import Preprocessor
from edgehaul_core.vision.recipe import Postprocessing, Preprocessing, Recipe
from support.vision import encoded

PREPROCESSOR = Preprocessor(TensorSpec("x", "float32", (1, 3, 4, 4)), Preprocessing(resize="letterbox", draft=True))


def picture(content, folder):
    assert PREPROCESSOR.from_file(io.BytesIO(content))[0].shape == (1, 3, 4, 4)


def picture_seeds(folder):
    (exif := Image.Exif())[0x0112] = 6
    return [encoded(Image.new("RGB", (40, 24), "teal"), kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP", "TIFF")]


def labels(content, folder):
    (path := folder / ("labels.json" if content[:1] in b"[{" else "labels.txt")).write_bytes(content)
    assert without_wordnet_ids(read_labels(path))[0]


def labels_seeds(folder):
    return [b"n01440764 tench\r\nb\r\n", b"1 a\n2 b\n4 c\n", b'{"0": ["n01440764", "a"], "1": "b"}']


def stated(content, folder):
    for name in ("preprocessor_config.json", "config.json"):
        (folder / name).write_bytes(content)
    for each in read_stated(folder / "net", None, folder):
        if each.fault:
            raise UsageError(each.fault)


def stated_seeds(folder):
    scaling = {"image_mean": [0.5], "image_std": 0.5, "rescale_factor": 0.5, "do_center_crop": True}
    timm = {"mean": [0.5], "std": [0.5], "input_size": [3, 8, 8], "crop_pct": 0.9}
    configs = (
        {**scaling, "size": {"shortest_edge": 9}, "crop_size": {"height": 8, "width": 8}},
        {"pretrained_cfg": timm, "num_classes": 2, "label_names": ["a", "b"]},
        {"architectures": ["XForImageClassification"], "id2label": {"0": "a"}},
    )
    return [json.dumps(config).encode() for config in configs]


def stored(content, folder):
    (model := folder / "net.om").touch()
    (folder / "net.om.recipe.json").write_bytes(content)
    (found,) = read_stated(model, None, folder / "elsewhere/net.om")
    if found.fault:
        raise UsageError(found.fault)


def stored_seeds(folder):
    boxes = Postprocessing("detect", ("y",), ("a", "b"), "yolov8", 0.25, 0.45, label_ids=("n00000001", ""))
    return [recipe_text(Recipe(Preprocessing((0.5,), resize="crop", size=(8, 8)), boxes)).encode()]


def coco(content, folder):
    (folder / "a.png").touch()
    (path := folder / "coco.json").write_bytes(content)
    data = CocoData(path)
    score = data.scorer(Postprocessing("detect", ("y",)))
    scores = score([[{"index": 0, "score": 0.5, "box": [1, 2, 4, 6]}]] * len(data.files))
    assert 0 <= scores.figures["mAP"] <= 1


def coco_seeds(folder):
    box = {"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "iscrowd": 0}
    data = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 2, "name": "a"}], "annotations": [box]}
    return [json.dumps(data).encode()]
