"""Unpacks the agent's archive from standard input and runs its installer. A standalone script, run before install."""

import gzip
import runpy
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path


def main(install_folder: str, *arguments: str) -> None:
    # A link that drops in the middle of an upgrade must not leave it half done.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    root = Path.home() / install_folder
    root.mkdir(mode=0o700, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix="unpacking-", dir=root))
    try:
        with tarfile.open(fileobj=gzip.GzipFile(fileobj=sys.stdin.buffer), mode="r|") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(staging)
        (installer,) = staging.glob("*/install.py")
        sys.argv = [str(installer), *arguments]
        runpy.run_path(str(installer), run_name="__main__")
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if not any(root.iterdir()):
            root.rmdir()


if __name__ == "__main__":
    main(*sys.argv[1:])
