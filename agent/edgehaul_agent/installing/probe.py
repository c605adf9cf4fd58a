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

_ASK = """
import importlib, sys
module = importlib.import_module(sys.argv[1])
print("\\n" + module.__version__, *getattr(module, "get_available_providers", list)())
"""


def _glibc() -> "str | None":
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
    except (ValueError, OSError, IndexError):
        return None


def _look_at(question: str) -> "tuple[str | None, list[str]]":
    """A module's version and, for ONNX Runtime, its providers. `module=distribution` is not imported.

    The version is None if it is absent, and empty if it is there and does not import. A crash costs only the child.
    """
    module, _, distribution = question.partition("=")
    if find_spec(module.split(".")[0]) is None:
        return None, []
    if distribution:
        try:
            from importlib import metadata

            return metadata.version(distribution), []
        except ImportError:
            return None, []
    try:
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", _ASK, module], stderr=subprocess.DEVNULL, timeout=120
        )
        version, *providers = output.decode(errors="replace").splitlines()[-1].split()
    except (subprocess.SubprocessError, IndexError, ValueError):
        return "", []
    return version, providers


def main(mark: str, install_folder: str, *questions: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # What happens to lie in the login folder will not be on the agent's path.
    sys.path[:] = [entry for entry in sys.path if entry]
    os.chdir("/")
    libraries = Path.home() / install_folder / "current" / "libraries"
    identity, backends = libraries / "ID", libraries / "BACKENDS"
    found = {question.partition("=")[0]: _look_at(question) for question in questions}
    facts = {
        "system": platform.system(),
        "machine": platform.machine(),
        "pointer_bits": struct.calcsize("P") * 8,
        "python": "{}.{}".format(*sys.version_info),
        "glibc": _glibc(),
        "disk_free_bytes": shutil.disk_usage(str(Path.home())).free,
        "modules": {module: version for module, (version, _) in found.items()},
        "providers": [provider for _, providers in found.values() for provider in providers],
        "installed_libraries": identity.read_text() if identity.exists() else None,
        "installed_backends": backends.read_text().split() if backends.exists() else [],
    }
    print("\n" + mark + json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
