"""Programs that some tests need. Without one a test skips, except in CI, where it fails."""

import compileall
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Not under the checkout: an emulated board's user must be able to read it.
CACHE = Path(tempfile.gettempdir()) / f"edgehaul-test-tools-{os.getuid()}"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or lacking(f"{name} is not installed")


def need_root():
    if os.getuid():
        pytest.skip("only root can make users and network namespaces")


def built(name, build):
    """A folder that `build` fills once for all test processes."""
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name / "ready").exists():
            shutil.rmtree(CACHE / name, ignore_errors=True)
            build(CACHE / name)
            (CACHE / name / "ready").touch()
    return CACHE / name


def arm_python(architecture="arm64", packages=""):
    """An emulated Debian Python with no pip."""
    program("qemu-aarch64-static")
    environment = {**os.environ, "ARM_ARCH": architecture, "ARM_PACKAGES": packages}

    def build(folder):
        subprocess.run([ROOT / "scripts/arm-python", folder], env=environment, check=True)
        # Unpacked packages have no byte code, and compiling under emulation at each start is slow.
        for library in folder.glob("arm-python.root/usr/lib/python3*"):
            compileall.compile_dir(
                library, quiet=2, rx=re.compile(r"/(tests?|distutils|f2py|lib2to3|unittest|typing)/")
            )

    return built(f"{architecture}{'-with-packages' * bool(packages)}", build) / "arm-python.root/usr/bin/python3"


def conda_programs(name, *packages):
    """The folder of the programs of these conda-forge packages."""
    command = [program("micromamba"), "create", "-qy", "-c", "conda-forge", *packages, "-p"]
    return built(name, lambda folder: subprocess.run([*command, folder], check=True)) / "bin"


def conda_python(version):
    return conda_programs(f"python-{version}", f"python={version}") / "python3"


def python_with(version, requirements):
    """An environment of that Python, with only these libraries."""
    base, uv = conda_python(version), [sys.executable, "-m", "uv", "-q"]

    def build(folder):
        subprocess.run([*uv, "venv", "--python", base, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements], check=True)

    return built(f"python-{version}-{zlib.crc32(str(requirements).encode()):x}", build) / "bin/python3"


@contextmanager
def linked_namespaces():
    """Two network namespaces joined by a cable: the host's at 10.77.0.1, and the device's at 10.77.0.2."""
    need_root()
    ip, names = program("ip"), [f"edgehaul-{side}-{os.getpid()}" for side in ("host", "device")]
    with ExitStack() as undo:
        for name in names:
            subprocess.run([ip, "netns", "add", name], check=True)
            undo.callback(subprocess.run, [ip, "netns", "del", name])
        run_in(names[0], f"ip link add cable type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, 1):
            for command in (f"addr add 10.77.0.{number}/24 dev cable", "link set lo up", "link set cable up"):
                run_in(name, f"ip {command}")
        yield names


def run_in(namespace, command):
    name, *arguments = command.split()
    subprocess.run([program("ip"), "netns", "exec", namespace, program(name), *arguments], check=True)
