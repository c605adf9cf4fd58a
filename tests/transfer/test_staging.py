"""Both sides of a transfer, joined without a network."""

import errno
import os
import time
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgehaul.client.transfer.encoder import Encoder
from edgehaul.client.transfer.stream import UploadStream, packed
from edgehaul.client.transfer.weight_matching import WeightIndex
from edgehaul_agent.store import partials
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.staging import stage
from edgehaul_core.errors import CancelledError, DamagedFileError, StorageError, UsageError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.weights import read_weights
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.preflight import RESERVE_BYTES
from edgehaul_core.transfer import chunks, pieces
from edgehaul_core.transfer.messages import COUNT, Found, Lack, Offer
from support import models

MB = 1_000_000


class Store:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.named = folder, set()
        self.restart()

    def restart(self):
        self.blobs = Blobs(self.folder, lambda: self.named)

    def steps(self, upload, cut_after=None):
        heard, self.sent_bytes = {}, 0

        def blocks():
            if heard[Lack].missing:
                yield packed(question := upload.question(heard[Lack]))
                yield from upload.stream(heard[Lack], question, heard.get(Found, Found(())), lambda: True)

        def stream():
            for block in blocks():
                if cut_after and self.sent_bytes >= cut_after:
                    return
                self.sent_bytes += len(block)
                yield block
            self.named |= {file.digest for file in upload.files}
            yield b""

        with closing(stage(self.blobs, upload.offer(), stream())) as steps:
            for step in steps:
                heard[type(step)] = step
                yield step

    def receive(self, upload):
        list(self.steps(upload))
        assert all(self.blob(file).read_bytes() == path.read_bytes() for file, path in upload.files.items())
        return self.sent_bytes

    def lose_link(self, upload, after):
        with pytest.raises(CancelledError):
            list(self.steps(upload, after))

    def blob(self, file):
        return self.folder / "blobs" / file.digest

    def partials(self):
        return list(self.folder.glob("partial/*"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def upload(tmp_path):
    def make(*contents, name="net"):
        files = {}
        for number, content in enumerate(contents):
            (path := tmp_path / f"{hash(content)}").write_bytes(content)
            files[File.of(path, str(number))] = path
        return UploadStream(files, name)

    return make


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def model_of(path):
    files = {File.of(file, f"model/{file.name}"): file for file in sorted(path.parent.iterdir())}
    return WeightIndex(next(file for file in files if files[file] == path), files)


def sent_for_change(store, old, new):
    store.receive(UploadStream(model_of(old).files))
    return store.receive(UploadStream(model_of(new).files, change=(model_of(new), model_of(old))))


def test_chunks_come_from_any_stored_file_wherever_they_lie(store, upload):
    one, other = noise(2 * MB), noise(2 * MB, 1)
    store.receive(upload(one, b""))
    store.receive(upload(other, name="other"))
    assert store.receive(upload(b"moved" + other + one[:MB] + b"edited" + one[MB:])) < 0.6 * MB
    assert sum(path.stat().st_size for path in store.folder.rglob("*") if path.is_file()) < 8.1 * MB


@pytest.mark.parametrize("index", ["absent", "made before", "garbage"])
def test_a_damaged_file_is_repaired_from_its_sound_parts(store, upload, index):
    store.receive(load := upload(noise(3 * MB)))
    (file,) = load.files
    if index == "made before":
        store.receive(upload(noise(MB // 10, 1)))
    elif index == "garbage":
        store.blobs.index_of(file.digest).write_bytes(noise(400))
    with store.blob(file).open("r+b") as blob:
        blob.seek(MB)
        blob.write(b"damage")
    assert 0 < store.receive(load) < 0.4 * MB


def test_a_cut_transfer_resumes_after_a_restart_with_its_whole_files_too(store, upload):
    store.lose_link(load := upload(noise(MB, 1), noise(3 * MB)), after=3 * MB)
    store.restart()
    assert store.receive(load) < MB and store.partials() == []


def test_a_kept_start_that_lost_its_content_is_not_used(store, upload):
    store.lose_link(load := upload(noise(3 * MB)), after=2 * MB)
    (start,) = store.partials()
    start.write_bytes(bytes(start.stat().st_size))
    assert store.receive(load) > 3 * MB


def test_a_transfer_resumes_one_that_does_not_know_yet_that_it_is_dead(store, upload):
    load = upload(noise(3 * MB))
    with closing(store.steps(load)) as stalled:
        next(step for step in stalled if getattr(step, "written_bytes", 0) > 2 * MB)
        assert store.receive(load) < MB
    assert store.partials() == []


@pytest.mark.parametrize("cause", ["the next version", "age", "a full disk"])
def test_what_a_cut_transfer_left_goes(store, upload, cause, monkeypatch):
    store.lose_link(load := upload(noise(MB, 1), noise(3 * MB)), after=2 * MB)
    store.receive(upload(b"unrelated", name="other"))
    left = store.partials()
    assert len(left) == 2
    if cause == "age":
        for path in left:
            os.utime(path, (0, time.time() - partials.KEPT_FOR_S - 1))
    elif cause == "a full disk":
        monkeypatch.setattr(Blobs, "free_bytes", lambda _: RESERVE_BYTES + (0 if store.partials() else MB))
    store.receive(upload(b"next", name="net" if cause == "the next version" else "other"))
    assert store.partials() == [] and not any(store.blob(file).exists() for file in load.files)


@pytest.mark.parametrize(
    ("stream", "fault"),
    [
        ([pieces.plain(b"weightz")], "another digest"),
        ([pieces.plain(b"weights!")], "more than its 7 bytes"),
        ([pieces.Piece(pieces.Coding.COPY, 7, source="ab" * 32).pack()], "does not have"),
        ([b"\xff" * pieces.HEAD.size], "coding 255"),
    ],
)
def test_a_file_counts_only_when_size_and_digest_match(store, upload, stream, fault):
    with pytest.raises(DamagedFileError, match=fault):
        list(stage(store.blobs, upload(b"weights").offer(), chain([COUNT.pack(0)] * 2, stream)))
    assert [path for path in store.folder.rglob("*") if path.is_file()] == []


def test_a_damaged_transfer_leaves_not_even_its_whole_files(store, upload):
    stream = [COUNT.pack(0) * 2, pieces.plain(b"graph"), COUNT.pack(0), pieces.plain(b"weightz")]
    with pytest.raises(DamagedFileError, match="another digest"):
        list(stage(store.blobs, upload(b"graph", b"weights").offer(), iter(stream)))
    assert [path for path in store.folder.rglob("*") if path.is_file()] == []


def refuse_writes(monkeypatch, *methods):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    for method in methods:
        monkeypatch.setattr(Path, method, refuse)


def test_a_disk_that_turns_read_only_during_a_transfer_is_named(store, upload, monkeypatch):
    steps = store.steps(load := upload(b"weights"))
    next(steps)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Read-only"):
        refuse_writes(patch, "touch", "replace", "unlink")
        list(steps)
    store.receive(load)
    assert store.partials() == []


def test_a_resume_that_fails_halfway_pins_nothing(store, upload, monkeypatch):
    store.lose_link(upload(one := noise(2 * MB), name="one"), after=MB)
    store.lose_link(upload(other := noise(2 * MB, 1), name="other"), after=MB)
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Read-only"):
        patch.setattr(Path, "rename", lambda old, new: (rename(old, new), refuse_writes(patch, "rename")))
        store.receive(upload(one, other))
    store.blobs.partials.forget_all()
    assert store.partials() == []


def test_sizes_past_the_limits_are_refused(store, upload):
    with pytest.raises(UsageError, match="at most 256 GiB"):
        Offer((File("w", "ab" * 32, 2**40),))
    with pytest.raises(UsageError, match="at most 8 MiB"):
        Manifest.from_json(" " * 9 * MB)
    with pytest.raises(DamagedFileError, match="the limit is 262144"):
        list(stage(store.blobs, upload(b"weights").offer(), iter([COUNT.pack(2**40)])))


@pytest.mark.parametrize("layout", ["same", "renamed", "names shifted", "reordered", "external", "opaque"])
def test_a_fine_tune_travels_as_its_difference(store, tmp_path, layout):
    old = models.layered(tmp_path / "old" / "main.onnx")
    new = models.layered(tmp_path / "new" / "main.onnx", nudge=1e-5)
    model = onnx.load(new)
    weights = list(model.graph.initializer)
    if layout in ("renamed", "names shifted"):
        for number, weight in enumerate(weights):
            weight.name = f"w{number + 1}" if layout == "names shifted" else f"other{number}"
    elif layout == "reordered":
        model.graph.ClearField("initializer")
        model.graph.initializer.extend(reversed(weights))
    onnx.save(model, new, save_as_external_data=layout == "external", location="weights")
    if layout == "opaque":
        for path in (old, new):
            path.write_bytes(b"".join(weight.raw_data for weight in onnx.load(path).graph.initializer))
        old, new = (path.rename(path.with_suffix(".om")) for path in (old, new))
    assert sent_for_change(store, old, new) < 0.6 * old.stat().st_size


@pytest.mark.parametrize("side", ["host", "device"])
def test_a_damaged_base_costs_only_bytes(store, tmp_path, side):
    old = model_of(models.layered(tmp_path / "old" / "main.onnx"))
    new = model_of(models.layered(tmp_path / "new" / "main.onnx", nudge=1e-5))
    store.receive(UploadStream(old.files))
    with (old.files[old.main] if side == "host" else store.blob(old.main)).open("r+b") as file:
        file.seek(500_000)
        file.write(b"damage")
    assert store.receive(UploadStream(new.files, change=(new, old))) > 0.8 * new.main.size_bytes


def test_the_weights_of_real_files_are_found(data, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(flat := tmp_path / "net.ort")
    onnxruntime.InferenceSession(source := models.layered(tmp_path / "net.onnx"), options)
    content, stored = flat.read_bytes(), {w.name: w.raw_data for w in onnx.load(source).graph.initializer}
    found = read_weights(flat, "ort")
    assert {w.name: content[w.offset : w.offset + w.size_bytes] for w in found} == stored
    assert {(w.dtype, w.shape) for w in found} == {("float32", (256, 256))}
    for path in [*data.rglob("*.tflite")][:3] or pytest.fail("no .tflite among the data"):
        total_bytes = sum(weight.size_bytes for weight in read_weights(path, "tflite"))
        assert 0.9 * read_header(path).weight_bytes < total_bytes <= read_header(path).weight_bytes


def test_a_device_without_the_libraries_takes_plain_pieces(store, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "can_compress", lambda: False)
    monkeypatch.setattr(chunks, "can_cut", lambda: False)
    old = models.layered(tmp_path / "old" / "main.onnx")
    new = models.layered(tmp_path / "new" / "main.onnx", nudge=1e-5)
    assert new.stat().st_size < sent_for_change(store, old, new) < new.stat().st_size + 1000


def test_many_devices_share_one_encoding(tmp_path, monkeypatch):
    files, calls, compressed = model_of(models.layered(tmp_path / "net" / "main.onnx")).files, [], pieces.compressed
    monkeypatch.setattr(pieces, "compressed", lambda data: calls.append(len(data)) or compressed(data))
    with (tmp_path / "spool").open("w+b") as spool:
        load = UploadStream(files, encoder=Encoder(spool))
        sent = {Store(tmp_path / name).receive(load) for name in "abc"}
    (file,) = files
    assert sum(calls) == file.size_bytes > 1.1 * max(sent) and len(sent) == 1


def test_an_offer_that_could_never_fit_evicts_nothing(store, upload):
    store.lose_link(upload(noise(3 * MB)), after=2 * MB)
    with pytest.raises(StorageError):
        list(stage(store.blobs, Offer((File("w", "ab" * 32, store.blobs.free_bytes() + 10**9),), "other"), iter(())))
    assert len(store.partials()) == 1


def test_a_cut_repair_resumes(store, upload):
    store.receive(load := upload(noise(3 * MB)))
    store.blob(*load.files).write_bytes(b"")
    store.lose_link(load, after=2 * MB)
    assert store.receive(load) < MB


def test_a_transfer_reserves_only_what_is_left_and_vouches_for_no_other_file(store, upload, monkeypatch):
    store.receive(other := upload(noise(MB, 1), name="other"))
    monkeypatch.setattr(Blobs, "free_bytes", lambda _: RESERVE_BYTES + 3 * MB)
    with closing(store.steps(upload(noise(3 * MB)))) as running:
        next(step for step in running if getattr(step, "written_bytes", 0) > 2 * MB)
        assert 2 * MB < store.blobs.room_bytes() < 3 * MB
        store.receive(other)
        store.blob(*other.files).write_bytes(bytes(MB))
        assert store.receive(other) > MB
