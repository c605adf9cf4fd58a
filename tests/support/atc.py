"""A CANN toolkit whose `atc` is the stand-in of `atc_program.py`."""

import json
import shlex
import sys
from pathlib import Path


class StandInAtc:
    """Adds atc to the toolkit at `root`. With `monkeypatch`, processes from now on find that toolkit."""

    def __init__(self, root, monkeypatch=None, version="8.0.RC3"):
        self.root = root
        (root / "bin").mkdir(parents=True, exist_ok=True)
        tests, python, here = (shlex.quote(str(path)) for path in (Path(__file__).parents[1], sys.executable, root))
        program = root / "bin" / "atc"
        program.write_text(f'#!/bin/sh\nPYTHONPATH={tests} exec {python} -m support.atc_program {here} "$@"\n')
        program.chmod(0o755)
        (root / "atc.log").touch()
        self.set_version(version)
        self.behave()
        if monkeypatch:
            monkeypatch.setenv("ASCEND_HOME_PATH", str(root))

    def set_version(self, version):
        (self.root / "ascend_toolkit_install.info").write_text(f"version={version}\n")

    def behave(self, **script):
        (self.root / "atc.json").write_text(json.dumps(script))

    def calls(self):
        return [json.loads(line) for line in (self.root / "atc.log").read_text().splitlines()]
