"""The real toolchains, installed once for all test processes, and a small one that needs no network."""

import os
import sys
import time
import zipfile
import zlib
from pathlib import Path
from unittest import mock

from edgehaul.state.home import Home
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.specs import TORCH, ToolchainSpec
from edgehaul_core.errors import TimedOutError
from support import tools

# PyTorch's CPU build may be at hand only for the oldest Python.
VARIABLES = {} if sys.version_info[:2] == (3, 11) else {"UV_PYTHON": "3.11"}
TINY = ToolchainSpec("tiny", "is a test", "MIT", ("tiny==1",), "import tiny")


def share(home):
    """Give the host state `home` the toolchains that all tests use."""
    (shared := tools.CACHE / "toolchains").mkdir(parents=True, exist_ok=True)
    home.mkdir(parents=True, exist_ok=True)
    (home / "toolchains").symlink_to(shared)


def output_of(environment, *arguments, folder):
    with environment.run("python", *arguments, folder=folder) as process:
        process.wait(time.monotonic() + 170, TimedOutError(f"{arguments} did not end"))
    assert process.succeeded, process.log
    return process.log


def torch_archives():
    """The folder of what torch_archives.py writes."""
    script = Path(__file__).with_name("torch_archives.py")

    def build(folder):
        share(home := folder / "home")
        with mock.patch.dict(os.environ, VARIABLES):
            output_of(ToolchainEnvironment(TORCH, Home(home, home)), "-I", script, folder=folder)

    return tools.built(f"archives-{TORCH.revision}-{zlib.crc32(script.read_bytes()):x}", build)


def write_wheel(folder, version):
    """The package `tiny`, whose `VERSION` is that number."""
    folder.mkdir(exist_ok=True)
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", f"VERSION = {version}\ndef main(): print(VERSION)")
        for name, text in files.items():
            wheel.writestr(f"tiny-{version}.dist-info/{name}", text)


def without_network(folder):
    """The variables with which uv finds versions 1 and 2 of `tiny`, and nothing else."""
    for version in (1, 2):
        write_wheel(folder / "wheels", version)
    places = {"UV_CACHE_DIR": str(folder / "uv"), "PIP_FIND_LINKS": str(folder / "wheels")}
    return {"UV_OFFLINE": "1", "UV_FIND_LINKS": "", **places}
