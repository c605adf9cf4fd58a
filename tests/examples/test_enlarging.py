import runpy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

from edgehaul.tools.examples import VdsrOptions, build_vdsr
from support.tools import ROOT


def bicubic_matrix(old, new):
    """One axis of MATLAB's imresize: Keys' kernel, widened when shrinking, with mirrored edges."""
    stretch = max(old / new, 1)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    reach = int(np.ceil(2 * stretch)) + 1
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-reach, reach + 1)
    d = np.abs(centres[:, None] - taps) / stretch
    kernel = np.select([d <= 1, d <= 2], [1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2])
    mirrored = np.r_[:old, old - 1 : -1 : -1][taps % (2 * old)]
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], mirrored), kernel / kernel.sum(axis=1, keepdims=True))
    return matrix


def resize(plane, height, width):
    return bicubic_matrix(plane.shape[0], height) @ plane @ bicubic_matrix(plane.shape[1], width).T


def psnr_db(found, truth):
    return -10 * np.log10(np.mean((np.asarray(found, float) - np.asarray(truth, float)) ** 2) / 255**2)


def restored_psnr_db(run, file, scale):
    luma = 16 + np.asarray(Image.open(file).convert("RGB")) @ np.array([65.481, 128.553, 24.966]) / 255
    height, width = (size // scale for size in luma.shape)
    truth = luma[: height * scale, : width * scale]
    blurred = resize(resize(truth, height, width), *truth.shape)
    restored = np.clip(255 * run((blurred / 255).astype(np.float32)[None, None])[0, 0], 0, 255)
    inner = (slice(scale, -scale),) * 2
    return psnr_db(restored[inner], truth[inner])


def set5_psnr_db(run, data):
    files = sorted((data / "vdsr/set5").glob("*.bmp"))
    return [np.mean([restored_psnr_db(run, file, scale) for file in files]) for scale in (2, 3, 4)]


@pytest.mark.timeout(600)  # Over 2 TFLOP, on cores that other tests share.
def test_set5_through_an_agent_gives_the_published_psnr(board, data, tmp_path):
    assert set5_psnr_db(lambda x: x, data) == pytest.approx([33.69, 30.41, 28.43], abs=0.005), "bicubic alone"
    board.push(build_vdsr(tmp_path / "vdsr.onnx", VdsrOptions(weights=data / "vdsr/weights")).output, threads=1)
    found = set5_psnr_db(lambda x: board.run("vdsr", {"x": x})["y"], data)
    print("Set5 at x2, x3 and x4:", *(f"{value:.3f} dB" for value in found))
    assert found == pytest.approx([37.65, 33.77, 31.45], abs=0.005)


@pytest.fixture
def script():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/enlarge.py")))


def test_worked_example_beats_bicubic_and_its_tiles_leave_no_seam(script, board, data, tmp_path):
    truth = Image.open(data / "vdsr/set5/butterfly.bmp").crop((64, 64, 160, 136))
    small = truth.resize((32, 24), Image.Resampling.BICUBIC)
    small.save(tmp_path / "small.png")
    flags = "--weights", data / "vdsr/weights", "--scale", 3, "--device", board.name
    script.main([*map(str, (tmp_path / "small.png", tmp_path / "large.png", *flags))])
    plain = small.resize(truth.size, Image.Resampling.BICUBIC)
    assert psnr_db(Image.open(tmp_path / "large.png"), truth) > psnr_db(plain, truth) + 2

    x = script.to_tensor(plain.convert("L").resize((script.TILE + 30, 8)))
    for strip in (x, x.transpose(0, 1, 3, 2)):
        np.testing.assert_allclose(script.sharpen(board, strip), board.run(script.NAME, {"x": strip})["y"], atol=1e-5)


def test_worked_example_refuses_random_weights_before_it_reaches_a_device(script, home, tmp_path, capsys):
    Image.new("RGB", (8, 8)).save(tmp_path / "small.png")
    files = [str(tmp_path / "small.png"), str(tmp_path / "large.png")]
    with pytest.raises(SystemExit):
        script.main(files)
    assert "pytorch-vdsr checkpoint" in capsys.readouterr().err

    for tensor in onnx.load(build_vdsr(tmp_path / "random.onnx").output).graph.initializer:
        np.save(tmp_path / f"{tensor.name}.npy", onnx.numpy_helper.to_array(tensor))
    with pytest.raises(SystemExit, match="random or untrained"):
        script.main([*files, "--weights", str(tmp_path)])
    assert not (tmp_path / "large.png").exists()
    assert not list(home.glob("agents/*"))
