from pathlib import Path

import pytest
import typer

from edgehaul.cli.commands import push
from edgehaul.compiler import CompileOptions
from edgehaul.fleet.fleet_file import entry_readers, read_fleet_file
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.options import PushOptions
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import ImageOptions
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import ConfigError
from edgehaul_core.manifest import RunOptions

MODEL = '[[model]]\nfile = "net.onnx"\n'
CLEAN = f'[rollout]\nmax-slowdown = 10\n{MODEL}groups = ["Line-A"]\nquantize = "fp16"\n'
ENTRY = f'{MODEL}groups = ["Line-A"]\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "devices").mkdir()
    for name, group in (("a", "Line-A"), ("b", "Line-A"), ("c", "lab")):
        (tmp_path / f"devices/{name}.toml").write_text(f'groups = ["{group}"]')
    for name in ("net.onnx", "vdsr.onnx", "x.npy"):
        (tmp_path / name).touch()

    def read(content):
        (tmp_path / "fleet.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_fleet_file(tmp_path / "fleet.toml", Inventory(tmp_path / "devices"))

    return read


def test_the_keys_are_the_flags_of_push(tmp_path):
    flags = {option.opts[0].removeprefix("--") for option in typer.main.get_command(push.app).params}
    keys = entry_readers(tmp_path, Inventory(tmp_path)).keys()
    others = {"device", "group", "json", "install-completion", "show-completion", "key", "plain-http", "registry-ca"}
    assert keys - {"devices", "groups"} == flags - others


def test_keys_reach_their_options_and_an_entry_overrides_the_rollout(read, tmp_path):
    first, second = read(
        f"""[rollout]\ncanary = 2\nsoak = 30
        {MODEL}groups = "lab"\ndevices = ["LOCAL", "c"]\nname = "n"\ninputs = "x.npy"\nmean = [1, 2.5]\ncanary = 0
        target = "opencl, arm"\ninput-shape = {{ X = [1, 4] }}\nrun-timeout = 5\nno-check = true
        {MODEL}all = true\ntune = true\ninputs = "x.npy"\ncalibration = "x.npy"\nmin-snr-db = 30\ntime-limit = 9"""
    )
    assert (first.name, first.file, first.devices) == ("n", tmp_path / "net.onnx", ("local", "c"))
    assert first.push == PushOptions(
        name="n",
        inputs=tmp_path / "x.npy",
        images=ImageOptions(mean=(1, 2.5)),
        compile=CompileOptions(targets=("opencl", "arm"), input_shapes={"X": (1, 4)}),
        run=RunOptions(run_timeout_s=5),
        check=False,
    )
    assert type(first.push.run.run_timeout_s) is float
    assert (first.rollout, second.rollout) == (RolloutOptions(canary=0, soak_s=30), RolloutOptions(canary=2, soak_s=30))
    assert (second.name, second.devices, second.push.compile) == ("net", ("a", "b", "c"), CompileOptions())
    assert second.push.tune == TuneOptions(calibration=tmp_path / "x.npy", min_snr_db=30, time_limit_s=9)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        '[Rollout]\nMax_Slowdown = 10.0\n[ MODEL ]\nFile = " ./net.onnx"\nGroups = "line-a "\n--quantize = "FP16"',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no model"),
        ("[[models]]", "'models' is unknown. Did you mean 'model'"),
        ("model = 3", "1: 3 is not a table"),
        (f"[rollout]\ncanery = 1\n{ENTRY}", "'rollout'.*Did you mean 'canary'"),
        (f"[rollout]\nbatch = 0\n{ENTRY}", "'rollout'.*batch must be"),
        (f"{ENTRY}{ENTRY}quantise = 'fp16'", "2: the key 'quantise' is unknown. Did you mean 'quantize'"),
        (f"{ENTRY}backend = 'cdua'", "'backend'.*Did you mean 'cuda'"),
        (f"{ENTRY}max-slowdown = '10%'", "'max-slowdown'.*not a number"),
        (f"{ENTRY}no-check = 'false'", "'no-check'.*not true or false"),
        (f"{ENTRY}input-shape = 'x=1,4'", "'input-shape'.*not a table"),
        (f"{ENTRY}min-cosine = 0.9", "'min-cosine' needs tune"),
        (f"{ENTRY}no-check = true\ntolerance = 0.1", "contradicts"),
        (f"{ENTRY}name = 'a/b'", "cannot name a model"),
        (f"{ENTRY}inputs = 'X.npy'", "'inputs': there is no file.*Did you mean 'x.npy'"),
        (f'{ENTRY}source = "models\\net.onnx"', "'source'.*forward slashes"),
        (f"{ENTRY}{MODEL}devices = 'B'", r"2: the device 'b' gets a model named 'net' from \[\[model\]\] 1"),
        ("[[model]]\nall = true", "'file' is missing"),
        (f"{MODEL}groups = []", "covers no device"),
        (f"{MODEL}groups = ['lin-a']", "'groups': no device is in the group.*Did you mean 'Line-A'"),
        (f"{MODEL}devices = ['locl']", "'devices'.*Did you mean 'local'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 2**20 + "\n", "larger than", id="large"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cure(read, content, message):
    with pytest.raises(ConfigError, match=rf"fleet\.toml.*{message}"):
        read(content)


def test_the_example_is_valid(read):
    entries = read((Path(__file__).parents[2] / "examples/fleet.toml").read_bytes())
    assert [(entry.name, entry.rollout.max_slowdown_percent) for entry in entries] == [("vdsr", 10), ("vdsr-small", 25)]
