import pytest
from onnx import TensorProto, helper

from edgehaul_core.errors import CorruptModelError, NotFoundError, StorageError, UnsupportedModelError
from edgehaul_core.formats import external_paths, read_header


@pytest.fixture
def folder(tmp_path):
    """A model's folder with one data file, and one outside it."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "model" / "data" / "w.bin").write_bytes(bytes(16))
    (tmp_path / "other.bin").write_bytes(bytes(16))
    return tmp_path.resolve() / "model"


def external(location, **entries):
    """A tensor of 16 bytes that is kept in `location`."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(path, *tensors):
    path.write_bytes(helper.make_model(helper.make_graph([], "net", [], [], tensors)).SerializeToString())
    return path


def paths_of(model):
    return external_paths(model, read_header(model))


def test_a_real_model_finds_its_data(data):
    folder = (data / "onnx" / "mnist_external").resolve()
    assert paths_of(folder / "mnist.onnx") == {"mnist.onnx.data": folder / "mnist.onnx.data"}


def test_locations_are_found_wherever_a_tensor_can_be(tmp_path):
    def sparse(name):
        return helper.make_sparse_tensor(external(f"{name} values"), external(f"{name} indices"), [9])

    branch = helper.make_graph([], "branch", [], [], [external("subgraph")])
    node = helper.make_node("Op", [], [], a=external("attribute"), b=[external("list")], c=branch, d=sparse("node"))
    weights = [external("initializer"), external("initializer")]
    model = helper.make_model(helper.make_graph([node], "g", [], [], weights, sparse_initializer=[sparse("graph")]))
    body = [helper.make_node("Constant", [], [], value=external("function"))]
    defaults = [helper.make_attribute("a", external("default"))]
    model.functions.append(helper.make_function("my", "F", [], [], body, [], attribute_protos=defaults))
    (tmp_path / "net").write_bytes(model.SerializeToString())
    dense = ["attribute", "list", "subgraph", "initializer", "function", "default"]
    expected = dense + [f"{owner} {part}" for owner in ("node", "graph") for part in ("values", "indices")]
    assert sorted(read_header(tmp_path / "net").external_files) == sorted(expected)


def test_spellings_of_one_file_are_merged(folder):
    spellings = ("data/w.bin", "./data//w.bin", "data/../data/w.bin")
    model = save(folder / "net.onnx", *map(external, spellings))
    assert read_header(model).external_files == spellings
    assert paths_of(model) == {"data/w.bin": folder / "data" / "w.bin"}


@pytest.mark.parametrize("location", ["../other.bin", "data/../../other.bin", "../model/data/w.bin", "..\\w"])
def test_a_path_that_leaves_the_folder_is_refused(folder, location):
    with pytest.raises(UnsupportedModelError, match="leaves the model's folder"):
        paths_of(save(folder / "net.onnx", external(location)))


@pytest.mark.parametrize("location", ["{folder}/data/w.bin", "C:\\data\\w.bin"])
def test_an_absolute_path_is_refused(folder, location):
    with pytest.raises(UnsupportedModelError, match="absolute path"):
        paths_of(save(folder / "net.onnx", external(location.format(folder=folder))))


@pytest.mark.parametrize(("target", "location"), [("../other.bin", "link"), ("..", "link/other.bin")])
def test_a_link_out_of_the_folder_is_refused(folder, target, location):
    (folder / "link").symlink_to(target)
    with pytest.raises(UnsupportedModelError, match=r"by a link to .*other\.bin"):
        paths_of(save(folder / "net.onnx", external(location)))


def test_links_to_and_within_the_folder_are_followed(folder):
    (folder / "link").symlink_to("data/w.bin")
    (folder.parent / "alias").symlink_to(folder)
    save(folder / "net.onnx", external("link"))
    assert paths_of(folder.parent / "alias" / "net.onnx") == {"link": folder / "data" / "w.bin"}


def test_a_hugging_face_cache_may_link_to_its_blobs_and_nowhere_else(folder):
    blobs = folder.parent / "blobs"
    blobs.mkdir()
    (blobs / "b2").write_bytes(bytes(16))
    (folder / "net.onnx").symlink_to(save(blobs / "a1", external("net.data")))
    (folder / "net.data").symlink_to("../blobs/b2")
    assert paths_of(folder / "net.onnx") == {"net.data": blobs / "b2"}
    (folder / "net.data").unlink()
    (folder / "net.data").symlink_to("../other.bin")
    with pytest.raises(UnsupportedModelError, match="by a link"):
        paths_of(folder / "net.onnx")


@pytest.mark.parametrize(
    ("tensor", "error", "message"),
    [
        (external("gone.bin"), NotFoundError, "'gone.bin', which is missing"),
        (external("data"), NotFoundError, "not a regular file"),
        (external("loop"), StorageError, "cannot be read"),
        (external("data/w.bin", offset=8, length=16), CorruptModelError, "holds 16 of 24 bytes"),
        (external("data/w.bin", offset=1), CorruptModelError, "holds 16 of 17 bytes"),
        (external("data/w.bin", offset=-1), CorruptModelError, "offset '-1'"),
        (external("a\0b"), CorruptModelError, "no valid path"),
        (external(""), CorruptModelError, "names no file"),
    ],
)
def test_data_that_cannot_be_used_is_named(folder, tensor, error, message):
    (folder / "loop").symlink_to("loop")
    with pytest.raises(error, match=message):
        paths_of(save(folder / "net.onnx", tensor))
