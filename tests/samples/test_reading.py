import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from edgehaul.samples import fingerprint, load, read_samples
from edgehaul_core.errors import InvalidInputError, NotFoundError
from edgehaul_core.tensors import TensorSpec

X = [TensorSpec("x", "float32", (1, 2))]
XY = [*X, TensorSpec("y", "str", (1,))]


def test_an_npz_is_keyed_by_name(tmp_path):
    np.savez_compressed(tmp_path / "s.npz", y=["a"], x=[[1.0, 2.0]])
    (sample,) = read_samples(str(tmp_path / "s.npz"), XY)
    assert {name: array.tolist() for name, array in sample.items()} == {"x": [[1, 2]], "y": ["a"]}


def test_a_folder_is_read_in_natural_order_without_its_clutter(tmp_path):
    for number, name in [(10, "s10.npy"), (2, "S2.NPY"), (1, "s1.npy"), (0, "._s1.npy"), (0, "notes.txt")]:
        with (tmp_path / name).open("wb") as file:
            np.save(file, [number, 0])
    (tmp_path / "old.npy").mkdir()
    assert [sample["x"][0, 0] for sample in read_samples(tmp_path, X)] == [1, 2, 10]


def test_a_fault_in_a_list_names_its_sample():
    with pytest.raises(InvalidInputError, match="sample 2: input 'x'"):
        read_samples([{"x": [1, 2]}, {"x": [1]}], X)


@pytest.mark.parametrize("samples", [[], [1.0, 2.0], 3])
def test_other_objects_are_refused(samples):
    with pytest.raises(InvalidInputError, match="must be a path"):
        read_samples(samples, X)


def test_a_bare_array_cannot_feed_two_inputs(tmp_path):
    np.save(tmp_path / "s.npy", [1, 2])
    with pytest.raises(InvalidInputError, match=r"s\.npy: .*use an \.npz.*The model takes x: .*; y: "):
        read_samples(tmp_path / "s.npy", XY)


@pytest.mark.parametrize("name", ["missing.npy", "."])
def test_finding_no_sample_is_an_error(tmp_path, name):
    with pytest.raises(NotFoundError, match=f"{tmp_path}.*The model takes"):
        read_samples(tmp_path / name, X)


def test_a_mistyped_folder_suggests_the_nearest(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(NotFoundError, match="Did you mean 'photos'"):
        read_samples(tmp_path / "fotos", X)


@pytest.mark.parametrize(("save", "name"), [(np.save, "s.npy"), (np.savez, "s.npz")])
def test_pickles_are_never_loaded(tmp_path, save, name):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    save(tmp_path / name, np.array([Marker()], object))
    with pytest.raises(InvalidInputError, match=f"{name} holds pickled"):
        read_samples(tmp_path / name, X)
    assert not (tmp_path / "unpickled").exists()


def test_another_kind_of_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.npz", "w") as archive:
        archive.writestr("data.pkl", "text")
    with pytest.raises(InvalidInputError, match=r"'data\.pkl' is not an array"):
        read_samples(tmp_path / "s.npz", X)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "s.npz", x=np.zeros(10_000))
    with pytest.raises(InvalidInputError, match=r"80\.1 kB; the limit is 10\.0 kB"):
        read_samples(tmp_path / "s.npz", X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".png", ".jpg", ".bmp"])
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, suffix):
    path, pixels = tmp_path / f"s{suffix}", np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    if suffix == ".npy":
        np.save(path, pixels)
    elif suffix == ".npz":
        np.savez_compressed(path, x=pixels)
    else:
        Image.fromarray(pixels).save(path)
    whole, rng, refusals = path.read_bytes(), random.Random(0), []
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        path.write_bytes(damaged[: rng.choice([len(whole), rng.randrange(len(whole))])])
        try:
            read_samples(path, [TensorSpec("x", "uint8", (4, 4, 3))])
        except InvalidInputError as error:
            refusals.append(str(error))
    assert refusals
    assert all(str(path) in text and "The model takes" in text for text in refusals)


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    x = np.arange(4.0)
    np.savez(tmp_path / "a.npz", x=x, y=["text"])
    np.savez_compressed(tmp_path / "b.npz", y=["text"], x=x)
    same = [tmp_path / "a.npz", tmp_path / "b.npz", {"x": x, "y": ["text"]}]
    assert len(set(map(fingerprint, same))) == 1
    one, other = {"x": x}, {"x": x + 1}
    different = [one, other, {"z": x}, {"x": x.reshape(2, 2)}, {"x": x.view(int)}, [one, other], [other, one]]
    assert len(set(map(fingerprint, different))) == len(different)


def test_heavy_libraries_are_not_imported_until_needed():
    code = (
        "import sys, edgehaul.samples, edgehaul.check, edgehaul.compiler\n"
        "print(sorted({'onnx', 'onnxruntime', 'PIL'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "[]\n"
