"""What each release stored, in `releases/`. Tests open only copies."""

import json
import shutil
from pathlib import Path

from edgehaul_agent.backends.tinygrad.runtime import import_tinygrad
from edgehaul_core.errors import BackendError
from support import tools
from support.registry import skopeo

RELEASES = Path(__file__).with_name("releases")


def versions():
    """Oldest first."""
    return sorted((path.name for path in RELEASES.glob("[0-9]*")), key=lambda name: list(map(int, name.split("."))))


def files_of(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def read_tuner_file(path):
    """As the GPU that it was written for does."""
    try:
        import_tinygrad("opencl")
    except BackendError as error:
        tools.lacking(error.message)
    from edgehaul_agent.backends.tinygrad.tuning import Tuner

    content = json.loads(path.read_text())
    return Tuner(content["runtime"], content["gpu"], None, path)


class Copy:
    """One release's files, with its host state in `home`. `record` is what that release said of them."""

    def __init__(self, version, home):
        self.folder, self.home = home.parent, home
        shutil.copytree(RELEASES / version, self.folder, dirs_exist_ok=True)
        self.record = json.loads((self.folder / "record.json").read_text())

    def __truediv__(self, path):
        return self.folder / path

    def file_of(self, model, name):
        """Where the board's store keeps a file of a model's only release."""
        (device,) = self.record["answers"]["store"][f"history {model} -d board"]["devices"]
        (release,) = device["releases"]
        (digest,) = (file["digest"] for file in release["manifest"]["files"] if file["path"] == name)
        return self.home / "agents/board/blobs" / digest

    def upload(self, registry):
        """Put the artifact into `registry` with a client that is not ours, and return its address."""
        skopeo(
            "copy",
            "--preserve-digests",
            "--dest-tls-verify=false",
            f"oci:{self / 'artifact'}:stable",
            registry.address(),
        )
        return registry.address()
