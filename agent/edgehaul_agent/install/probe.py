"""What the host must know to install the agent. It runs alone, under whatever Python 3 the device has.

The interpreter is asked, never `uname`: a 64-bit kernel may run a 32-bit system. The syntax is that of
Python 3.6, so that an interpreter that is too old can still say so.
"""

import json
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_ASK = """
import importlib, sys
for module in [importlib.import_module(name) for name in sys.argv[1:]]:
    print("\\n", module.__version__, *getattr(module, "get_available_providers", list)(), end="")
sys.stdout.flush()
"""


def _glibc() -> "str | None":
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
    except (ValueError, OSError, IndexError):
        return None


def _look_at(questions: "tuple[str, ...]") -> "dict[str, list[str]]":
    """For each module that is there, its version and, for ONNX Runtime, its providers.

    The version is empty if it does not import. `module=distribution` is not imported.
    """
    pairs = [question.partition("=")[::2] for question in questions if find_spec(re.split("[.=]", question)[0])]
    found = _imported([module for module, distribution in pairs if not distribution])
    for module, distribution in pairs:
        with suppress(ImportError):
            if distribution:
                from importlib import metadata

                found[module] = [metadata.version(distribution)]
    return found


def _imported(modules: "list[str]") -> "dict[str, list[str]]":
    """A crash costs only a child. One child does for all, unless it fails."""
    try:
        command = [sys.executable, "-B", "-c", _ASK, *modules]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=120).decode(errors="replace")
    except subprocess.SubprocessError:
        return {module: _imported([module])[module] if modules[1:] else [""] for module in modules}
    return dict(zip(reversed(modules), map(str.split, reversed(output.splitlines()))))


def main(mark: str, install_folder: str, *questions: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # What happens to lie in the login folder will not be on the agent's path.
    sys.path[:] = [entry for entry in sys.path if entry]
    os.chdir("/")
    libraries = Path.home() / install_folder / "current" / "libraries"
    identity, backends = libraries / "ID", libraries / "BACKENDS"
    found = _look_at(questions)
    facts = {
        "system": platform.system(),
        "machine": platform.machine(),
        "pointer_bits": struct.calcsize("P") * 8,
        "python": "{}.{}".format(*sys.version_info),
        "glibc": _glibc(),
        "disk_free_bytes": shutil.disk_usage(str(Path.home())).free,
        "modules": {module: words[0] for module, words in found.items()},
        "providers": [provider for words in found.values() for provider in words[1:]],
        "installed_libraries": identity.read_text() if identity.exists() else None,
        "installed_backends": backends.read_text().split() if backends.exists() else [],
    }
    print("\n" + mark + json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
