"""Accuracy on labelled pictures, and the gate on it."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgehaul import CheckFailedError, ImageOptions, NotFoundError, UsageError
from edgehaul.fleet.dashboard.access import Access
from edgehaul.samples.labelled import dataset
from edgehaul.state.home import Home
from support.board import deploy, deploy_json, wait_until
from support.dashboard import Shown, seen
from support.vision import COLOURS, finder, write_coco

PURE = np.eye(3, dtype=np.uint8) * 255


def folders(root, names):
    """Four pictures of each colour. One of those in the first folder is blue."""
    for index, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for number in range(4):
            colour = PURE[2 if index == number == 0 else index]
            Image.new("RGB", (12, 9), tuple(colour.tolist())).save(root / name / f"{number}.PNG")
        (root / name / "._0.PNG").write_bytes(b"left by macOS")
    return root


@pytest.fixture
def pictures(tmp_path):
    return folders(tmp_path / "val", ["Red", "green ", "BLUE"])


@pytest.fixture
def shuffled(save):
    return save(COLOURS, "shuffled/net.onnx", w=np.eye(3, dtype=np.float32)[[0, 2, 1]])


def test_a_classifier_is_measured_and_compared_with_the_release_before(board, colours, shuffled, labels, pictures):
    board.push(shuffled, labels=labels)
    board.push(colours, labels=labels)
    (pictures / "BLUE/cut.jpg").write_bytes(b"\xff\xd8\xff")
    (entry,) = deploy_json("evaluate", "net", "--data", pictures, "-d", "board")["devices"]
    assert (entry["accuracy"], entry["samples"], entry["figures"]["top-5"]) == (11 / 13, 13, 12 / 13)
    assert entry["worst_classes"][0] == {"label": "Red", "accuracy": 0.75, "samples": 4}
    assert [each["file"] for each in entry["failed"]] == [str(pictures / "BLUE/cut.jpg")]
    assert (entry["compared_version"], entry["compared_accuracy"], len(entry["changed"])) == (1, 3 / 13, 9)
    assert entry["changed"][0] == {"file": str(pictures / "Red/0.PNG"), "before": "green", "after": "blue"}
    assert "top-1 0.846" in deploy("evaluate", "net", "--data", pictures, "-d", "board", "--no-compare").stdout
    assert board.model().traffic.requests == 0


def test_a_model_with_shuffled_weights_is_refused_by_the_data_alone(
    board, colours, shuffled, labels, pictures, tmp_path
):
    assert board.push(colours, labels=labels).accuracy is None
    again = board.push(colours, labels=labels, data=pictures)
    assert (again.changed, str(again.accuracy)) == (False, "top-1 0.917 on 12 pictures of val")
    with pytest.raises(CheckFailedError, match=r"top-1 is 0.250.*0.667 below version 1's 0.917.*Version 1 is still"):
        board.push(shuffled, labels=labels, data=pictures)
    with pytest.raises(CheckFailedError, match=r"--min-accuracy is 0.3"):
        board.push(shuffled, labels=labels, data=pictures, min_accuracy=0.3)
    flags = ["--labels", labels, "--data", pictures, "-d", "board"]
    rolled = deploy("push", shuffled, *flags, "--canary", "1", expect=1)
    assert "0.667 below" in " ".join((rolled.stdout + rolled.stderr).split())
    entry = f'[[model]]\nfile = "{shuffled}"\ndevices = ["board"]\nlabels = "labels.txt"\ndata = "val"\n'
    (fleet := tmp_path / "fleet.toml").write_text(entry + "min-accuracy = 0.5")
    applied = deploy("apply", fleet, "--yes", expect=1)
    assert "--min-accuracy is 0.5" in " ".join((applied.stdout + applied.stderr).split())
    assert board.history("net").active_version == 1
    assert (
        "top-1 0.250" in deploy("push", shuffled, *flags, "--min-accuracy", "0.25", "--max-accuracy-drop", "0.7").stdout
    )
    board.kill_agent()
    assert board.rollback("net").accuracy == again.accuracy
    releases = deploy_json("history", "net", "-d", "board")["devices"][0]["releases"]
    assert [release["accuracy"]["value"] for release in releases] == [11 / 12, 3 / 12]


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("n00000003 red, scarlet\nn00000002 dark green\nn00000001 blue", ["n00000003", "Dark_Green", "n00000001 blue"]),
        ("red, scarlet\ngreen\nblue", ["scarlet", "green", "blue"]),
        ("red\ngreen\nblue", ["0", "01", "2"]),
        (None, ["a", "b", "c"]),
    ],
)
def test_folders_may_be_named_by_label_id_synonym_index_or_order(board, colours, labels, tmp_path, lines, names):
    labels.write_text(lines or "")
    pushed = board.push(colours, task="classify", labels=lines and labels, data=folders(tmp_path / "val", names))
    assert pushed.accuracy.value == 11 / 12


def test_data_that_does_not_suit_the_release_is_refused_before_the_transfer(board, colours, labels, tmp_path):
    for keywords, kind, refusal in (
        ({"labels": labels, "data": folders(tmp_path / "a", ["red", "gren"])}, UsageError, "'gren'.*mean 'green'"),
        ({"task": "classify", "data": tmp_path / "a"}, UsageError, "2 folders, and the model has 3 classes"),
        ({"task": "classify", "data": folders(tmp_path / "b", ["1", "2", "3"])}, UsageError, "counted from 0"),
        ({"data": tmp_path / "a"}, UsageError, "no task"),
        ({"task": "classify", "data": labels}, UsageError, "must be a folder"),
        ({"task": "classify", "data": tmp_path / "absent"}, NotFoundError, "absent"),
        ({"min_accuracy": 0.5}, UsageError, "needs --data"),
        ({"min_accuracy": 80, "data": tmp_path / "a"}, UsageError, "from 0 to 1"),
        ({"max_accuracy_drop": 5, "data": tmp_path / "a"}, UsageError, "not a percentage: for 5%, give 0.05"),
        ({"max_accuracy_drop": 1, "data": tmp_path / "a"}, UsageError, "any loss. For 1%, give 0.01"),
    ):
        with pytest.raises(kind, match=refusal):
            board.push(colours, **keywords)
    assert not board.blobs()


def test_a_detectors_map_is_that_of_pycocotools_on_its_predictions(board, save, labels, tmp_path):
    board.push(finder(save, "yolov8"), labels=labels, images=ImageOptions(resize="letterbox"))
    rng, ids, found = np.random.default_rng(0), (7, 3, 12), []
    truth = {"images": [], "annotations": [], "info": {}}
    truth["categories"] = [{"id": each, "name": name} for each, name in zip(ids, ("Red", "GREEN", "blue"), strict=True)]
    (tmp_path / "images").mkdir()
    for number in range(40):
        (left, top), (width, height), colour = rng.integers(0, 60, 2), rng.integers(20, 60, 2), rng.integers(3)
        pixels = np.zeros((120, 160, 3), np.uint8)
        pixels[top : top + height, left : left + width, colour] = rng.integers(160, 256)
        Image.fromarray(pixels).save(file := tmp_path / f"images/{number}.png")
        box = (np.array([left, top, width, height]) + rng.integers(-4, 5, 4)).tolist()
        truth["images"].append({"id": 5 * number, "file_name": file.name})
        place = {"id": number + 1, "image_id": 5 * number, "category_id": ids[colour if number % 7 else 0]}
        truth["annotations"].append({**place, "bbox": box, "area": box[2] * box[3], "iscrowd": int(number == 9)})
        for each in board.predict("net", file):
            bbox = [*each.box[:2], each.box[2] - each.box[0], each.box[3] - each.box[1]]
            found.append({"image_id": 5 * number, "category_id": ids[each.index], "score": each.score, "bbox": bbox})
    (path := tmp_path / "instances_val.json").write_text(json.dumps(truth))
    theirs = COCOeval(coco := COCO(path), coco.loadRes(found), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    truth["annotations"][1]["id"] = 0
    path.write_text("\ufeff" + json.dumps(truth))
    (ours,) = deploy_json("evaluate", "net", "--data", path, "-d", "board")["devices"]
    assert 0.1 < ours["accuracy"] < 0.9 and ours["samples"] == 40
    assert list(ours["figures"].values()) == pytest.approx(theirs.stats[:2].tolist(), abs=1e-9)
    with pytest.raises(CheckFailedError, match=r"mAP is 0.000.*from 1 of 1 found, 0 false to 0 of 1 found"):
        board.push(finder(save, "yolov8"), labels=labels, min_score=1, data=path)


def test_the_accuracy_shows_in_the_history_and_on_the_dashboard(board, colours, labels, pictures, monkeypatch):
    board.push(colours, labels=labels, data=pictures)
    figure = "top-1 0.917 on 12 pictures of val"
    assert figure in " ".join(deploy("history", "net", "-d", "board").stdout.split())
    monkeypatch.setattr(Shown, "device", lambda shown, name: board)
    with Shown(Home.from_environment(), [seen("board", board.model())], Access()) as shown:
        wait_until(lambda: figure in shown.page("/devices/board"))


def test_a_push_reads_its_data_once(board, colours, shuffled, labels, pictures, monkeypatch):
    board.push(shuffled, labels=labels)
    reads, read = [], dataset.ClassFolders
    monkeypatch.setattr(dataset, "ClassFolders", lambda root: reads.append(root) or read(root))
    assert board.push(colours, labels=labels, data=pictures).version == 2
    assert board.evaluate("net", pictures).compared_version == 1
    assert reads == [pictures, pictures]


def test_a_comparison_of_two_useless_figures_lets_nothing_through(board, colours, shuffled, labels, tmp_path):
    (tmp_path / "val/red").mkdir(parents=True)
    (tmp_path / "val/red/a.jpg").write_bytes(b"not a picture")
    assert "only recorded" in board.push(colours, labels=labels, data=tmp_path / "val").warnings[1]
    with pytest.raises(CheckFailedError, match="no drop could show"):
        board.push(shuffled, labels=labels, data=tmp_path / "val")


def test_labels_that_differ_only_in_case_are_different_classes(board, shuffled, labels, tmp_path):
    labels.write_text("b\na\nA")
    assert board.push(shuffled, labels=labels, data=folders(tmp_path / "val", ["b", "a"])).accuracy.value == 3 / 8


@pytest.mark.parametrize("layout", ["yolov5", "yolov8"])
def test_a_detector_with_no_labels_needs_a_category_for_each_class(board, save, tmp_path, layout):
    Image.new("RGB", (64, 64), "red").save(file := tmp_path / "red.png")
    model, whole = finder(save, layout), (0, 0, 64, 64)
    shifted = write_coco(tmp_path / "shifted.json", {file: [(1, whole)]}, ["objects", "red", "green", "blue"])
    with pytest.raises(UsageError, match="4 categories, and the model has 3 classes"):
        board.push(model, task="detect", data=shifted)
    fitting = write_coco(tmp_path / "fitting.json", {file: [(0, whole)]}, ["red", "green", "blue"])
    assert board.push(model, task="detect", data=fitting).accuracy.value == pytest.approx(1)
