"""Reports what the host must know to install the agent. It is a standalone script for any Python 3.

It asks the interpreter for the architecture, never `uname`, because a 64-bit kernel may run a 32-bit system. It uses
Python 3.6 syntax, so that an interpreter that is too old can still report its version.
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
    """Return the version of each installed module and, for ONNX Runtime, its providers.

    The version is empty if the import fails. For `module=distribution`, the version is read from the distribution's
    metadata, and the module is not imported.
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
    """Import the modules in a child process, which may safely crash. If it fails, try each in its own child."""
    try:
        command = [sys.executable, "-B", "-c", _ASK, *modules]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=120).decode(errors="replace")
    except subprocess.SubprocessError:
        return {module: _imported([module])[module] if modules[1:] else [""] for module in modules}
    return dict(zip(reversed(modules), map(str.split, reversed(output.splitlines()))))


def main(mark: str, install_folder: str, *questions: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Ignore modules in the login folder, which will not be on the agent's path.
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
