"""What the host must know to install the agent. It runs alone, under whatever Python 3 the device has.

The interpreter is asked, never `uname`: a 64-bit kernel may run a 32-bit system. The syntax is that of
Python 3.6, so that an interpreter that is too old can still say so.
"""

import json
import os
import platform
import shutil
import struct
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_ASK_VERSION = "import importlib, sys; print(importlib.import_module(sys.argv[1]).__version__)"


def _glibc() -> "str | None":
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
    except (ValueError, OSError, IndexError):
        return None


def _version_of(module: str) -> "str | None":
    """None if it is absent; empty if it is there and does not import. A crash costs only the child."""
    if find_spec(module.split(".")[0]) is None:
        return None
    try:
        command = [sys.executable, "-B", "-c", _ASK_VERSION, module]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=120).decode().split()[-1]
    except (subprocess.SubprocessError, IndexError):
        return ""


def main(mark: str, install_folder: str, *modules: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # What happens to lie in the login folder will not be on the agent's path.
    sys.path[:] = [entry for entry in sys.path if entry]
    os.chdir("/")
    libraries = Path.home() / install_folder / "current" / "libraries" / "ID"
    facts = {
        "system": platform.system(),
        "machine": platform.machine(),
        "pointer_bits": struct.calcsize("P") * 8,
        "python": "{}.{}".format(*sys.version_info),
        "glibc": _glibc(),
        "disk_free_bytes": shutil.disk_usage(str(Path.home())).free,
        "modules": {module: _version_of(module) for module in modules},
        "installed_libraries": libraries.read_text() if libraries.exists() else None,
    }
    print("\n" + mark + json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
