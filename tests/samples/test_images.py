import numpy as np
import pytest
from PIL import Image

from edgehaul.samples import ImageOptions, read_samples
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.tensors import TensorSpec
from edgehaul_core.vision import decode

ORANGE = Image.new("RGB", (10, 6), (255, 102, 0))


@pytest.fixture
def read(tmp_path):
    def read(picture, shape, dtype="float32", layout=None, size_bytes=None, **options):
        picture.save(tmp_path / "picture.png")
        spec = TensorSpec("x", dtype, shape, layout, size_bytes)
        return read_samples(tmp_path / "picture.png", [spec], ImageOptions(**options))[0]["x"]

    return read


@pytest.mark.parametrize(
    ("shape", "layout", "result"),
    [
        ((1, 3, 8, 5), None, (1, 3, 8, 5)),
        ((1, 8, 5, 3), "NCHW", (1, 8, 5, 3)),
        (("n", 3, "h", "w"), "NHWC", (1, 3, 6, 10)),
        ((None, None, None, 1), None, (1, 6, 10, 1)),
        ((None, None, None, None), "NHWC", (1, 6, 10, 3)),
        (None, None, (1, 3, 6, 10)),
        ((4, 3, 8, 8), None, (4, 3, 8, 8)),
        (("h", "w", 4), None, (6, 10, 4)),
        ((1, 28, 28), None, (1, 28, 28)),
        ((28, 28), None, (28, 28)),
    ],
)
def test_a_picture_takes_the_layout_and_size_of_the_tensor(read, shape, layout, result):
    assert read(ORANGE, shape, layout=layout).shape == result


def test_the_label_breaks_a_tie_between_layouts(read):
    assert read(ORANGE, (1, 3, 3, 3), "uint8", "NHWC")[0, 0, 0].tolist() == [255, 102, 0]
    assert read(ORANGE, (1, 3, 3, 3), "uint8")[0, :, 0, 0].tolist() == [255, 102, 0]


@pytest.mark.parametrize(
    ("dtype", "options", "pixel"),
    [
        ("float32", {}, [1, 0.4, 0]),
        ("float16", {"bgr": True}, [0, 0.4, 1]),
        ("float32", {"mean": (0.5,), "std": (0.5,)}, [1, -0.2, -1]),
        ("float32", {"mean": (127.5,), "std": (127.5,)}, [1, -0.2, -1]),
        ("float32", {"mean": (100, 2, 55), "bgr": True}, [-100, 100, 200]),
        ("uint8", {}, [255, 102, 0]),
        ("int8", {}, [127, -26, -128]),
        ("uint16", {}, [65535, 26214, 0]),
    ],
)
def test_pixels_are_scaled_for_the_type(read, dtype, options, pixel):
    np.testing.assert_allclose(read(ORANGE, (1, 3, 2, 2), dtype, **options)[0, :, 0, 0], pixel, atol=1e-3)


@pytest.mark.parametrize(
    ("picture", "pixel"),
    [
        (Image.new("L", (4, 4), 51), [0.2] * 3),
        (Image.new("LA", (4, 4), (51, 9)), [0.2] * 3),
        (Image.new("1", (4, 4), 1), [1] * 3),
        (Image.fromarray(np.full((4, 4), 1000, np.uint16)), [1000 / 65535] * 3),
        (Image.new("RGBA", (4, 4), (255, 102, 0, 7)), [1, 0.4, 0]),
        (ORANGE.quantize(2), [1, 0.4, 0]),
    ],
)
def test_every_kind_of_png_gives_its_colour(read, picture, pixel):
    np.testing.assert_allclose(read(picture, (1, 2, 2, 3))[0, 0, 0], pixel, atol=1e-6)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "paper"), [(0, 1), (255, 0)], ids=["black", "white"])
def test_strokes_on_a_transparent_ground_stay_visible(read, mode, ink, paper):
    drawing = Image.new("RGBA", (4, 4), (ink, ink, ink, 0))
    drawing.putpixel((1, 2), (ink, ink, ink, 255))
    expected = np.full((4, 4), paper)
    expected[2, 1] = 1 - paper
    np.testing.assert_array_equal(read(drawing.convert(mode), (1, 1, 4, 4))[0, 0], expected)


def test_a_folder_may_hold_webp_tiff_and_jfif(tmp_path):
    for name, kind in {"a.webp": "WEBP", "b.TIF": "TIFF", "c.tiff": "TIFF", "d.jfif": "JPEG"}.items():
        ORANGE.save(tmp_path / name, kind)
    colours = [sample["x"][0, 0, 0] for sample in read_samples(tmp_path, [TensorSpec("x", "float32", (1, 2, 2, 3))])]
    np.testing.assert_allclose(colours, [[1, 0.4, 0]] * 4, atol=0.02)


def test_a_tiff_of_floats_is_refused_rather_than_read_as_black(tmp_path):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(InvalidInputError, match="no fixed range"):
        read_samples(tmp_path, [TensorSpec("x", "float32", (1, 1, 4, 4))])


def test_free_channels_keep_a_palette_in_colour_and_grey_in_grey(read):
    assert read(ORANGE.quantize(2), None).shape[1] == 3
    assert read(ORANGE.convert("L"), None).shape[1] == 1


def test_a_photo_is_turned_upright(tmp_path):
    pixels = np.zeros((16, 32), np.uint8)
    pixels[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "photo.JPG", exif=exif)
    upright = read_samples(tmp_path, [TensorSpec("x", "uint8", (1, 1, "h", "w"))])[0]["x"][0, 0]
    assert upright.shape == (32, 16)
    assert (upright[0, 0], upright[-1, 0]) == (255, 0)


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ((1, 784), {}, "does not hold a picture"),
        ((1, 96, 8, 8), {}, "does not hold a picture"),
        ((1, 3, 8, 8), {"mean": (0.5, 0.5)}, "--mean has 2 values"),
        ((1, 3, 8, 8), {"dtype": "uint8", "std": (0.5,)}, "need a float or quantized tensor"),
        ((1, 8, 8, 3), {"dtype": "uint8", "size_bytes": 96}, "packed buffer"),
    ],
)
def test_what_cannot_take_the_picture_says_so(read, shape, more, message):
    with pytest.raises(InvalidInputError, match=rf"picture\.png: .*{message}.*The model takes"):
        read(ORANGE, shape, **more)


def test_a_huge_picture_is_refused(read, monkeypatch):
    monkeypatch.setattr(decode, "MAX_PIXELS", 50)
    with pytest.raises(InvalidInputError, match="10 x 6, and the limit is 50 pixels"):
        read(ORANGE, None)


@pytest.mark.parametrize("options", [{"std": (0,)}, {"mean": (float("nan"),)}])
def test_unusable_normalization_is_a_usage_error(options):
    with pytest.raises(UsageError, match="cannot normalize"):
        ImageOptions(**options)
