"""Many hosts are Macs. Here Python is made to look like theirs, which is no substitute for one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import edgehaul
import edgehaul_core

LINUX_ONLY = {
    "os": "sched_[gs]et\\w+|posix_fa\\w+|POSIX_FADV_\\w+|memfd_create|MFD_\\w+|eventfd\\w*|pidfd_open|pipe2|splice"
    "|copy_file_range|fdatasync|\\w+xattr|[gs]etres[ug]id|getrandom|O_(?:TMPFILE|DIRECT|PATH|NOATIME)|unshare|setns",
    "select": "epoll|EPOLL\\w+",
    "socket": "SO_PEERCRED|TCP_(?:KEEPIDLE|USER_TIMEOUT|CORK|QUICKACK)|AF_(?:NETLINK|PACKET)|SOCK_(?:CLOEXEC|NONBLOCK)",
    "signal": "pidfd_send_signal|sigtimedwait|sigwaitinfo|SIGRT\\w+|SIGPWR",
    "resource": "prlimit|RUSAGE_THREAD",
    "fcntl": "F_[GS]ETPIPE_SZ|F_ADD_SEALS|F_SEAL_\\w+",
    "mmap": "MAP_POPULATE|MADV_(?:HUGEPAGE|DONTFORK|DONTDUMP)",
    "time": "CLOCK_BOOTTIME",
}
AS_A_MAC = f"""
import importlib, re, sys
for name, pattern in {LINUX_ONLY!r}.items():
    module = importlib.import_module(name)
    for attribute in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, attribute)
sys.modules.update(dict.fromkeys(["spwd", "ossaudiodev"]))
"""
IMPORT_ALL = """
# These would look for macOS's own binary modules, which a Mac has.
import sysconfig, urllib.request, uuid
sysconfig.get_config_vars()
sys.platform = "darwin"
for name in sys.argv[1:]:
    importlib.import_module(name)
assert "edgehaul_agent" not in sys.modules
"""
SOURCES = {
    ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for folder in (Path(edgehaul.__file__).parent, Path(edgehaul_core.__file__).parent)
    for file in folder.rglob("*.py")
    if file.stem not in ("__main__", "toolkit_program")  # The latter runs in Rockchip's toolchain, which needs Linux.
}


def test_every_host_module_imports():
    command = [sys.executable, "-c", AS_A_MAC + IMPORT_ALL, *SOURCES]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_no_host_function_uses_what_only_linux_has():
    uses = [rf"\b{module}(?:\.| import .*\b)(?:{names})\b" for module, names in LINUX_ONLY.items()]
    pattern = re.compile("|".join([*uses, r"[\"']/(?:proc|sys|dev/shm)\b", "prctl", "unix-abstract:", r"libc\.so"]))
    assert {name: found for name, file in SOURCES.items() if (found := pattern.findall(file.read_text()))} == {}


def test_a_device_on_the_mac_itself_is_refused(home, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(AS_A_MAC + "sys.platform = 'darwin'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(edgehaul.EdgehaulError, match=r"only on Linux, and this machine runs darwin.*device add"):
        edgehaul.connect("local").models()
    assert not list(home.glob("agents/*"))
