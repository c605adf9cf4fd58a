"""Packs the agent as two gzipped tar archives: its code, and the libraries for one platform.

Concatenated archives form one archive, so the large library archive is cached and never packed twice.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import tarfile
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from edgehaul.install.platforms import InstallPlan
from edgehaul.install.wheels import fetch_wheels
from edgehaul.state.home import Home
from edgehaul_core import __version__
from edgehaul_core.endpoint import CLIENT_FILE
from edgehaul_core.files import replacing
from edgehaul_core.messages import ENROLMENT_NAME

TOP = "edgehaul-agent"
_UNUSED_FOLDERS = {"__pycache__", "tests", "bin"}
_packing = threading.Lock()


@dataclass(frozen=True)
class Libraries:
    """The library archive. The device stores its `identity`, so that an upgrade can skip unchanged libraries."""

    archive: Path
    identity: str
    unpacked_bytes: int


def package_folder(name: str) -> Path:
    """Return the package's folder in the running installation, so that no checkout or package index is needed."""
    spec = find_spec(name)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def script(name: str) -> bytes:
    return (package_folder("edgehaul_agent") / "install" / name).read_bytes()


def code_archive(plugin_files: Mapping[str, bytes]) -> bytes:
    """Pack the agent's code. This archive ends the tar stream, so it must come last."""
    members = [(f"{TOP}/install.py", script("install.py"))]
    members += [(f"{TOP}/code/{name}", content) for name, content in plugin_files.items()]
    for package in ("edgehaul_agent", "edgehaul_core"):
        members += _members(package_folder(package), f"{TOP}/code/{package}")
    members.append((f"{TOP}/code/{CLIENT_FILE}", (package_folder("edgehaul_client") / CLIENT_FILE).read_bytes()))
    output = io.BytesIO()
    _pack(members, output, last=True)
    return output.getvalue()


def enrolment_archive(text: str) -> bytes:
    """Pack the enrolment file. It may hold passwords, so only its owner can read it once unpacked."""
    output = io.BytesIO()
    _pack([(f"{TOP}/{ENROLMENT_NAME}", text.encode())], output, last=False, mode=0o600)
    return output.getvalue()


def libraries_for(plan: InstallPlan, home: Home, *, refresh: bool) -> Libraries:
    """Resolve and pack the plan's wheels, unless the cache has them."""
    platform = plan.platform
    contents = (plan.requirements, sorted(plan.reused), plan.imports, plan.backends, *plan.standalone)
    facts = (__version__, platform.wheel_tag, platform.python, *contents)
    archive = home.folder("libraries") / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.tar.gz"
    record = archive.with_suffix(".json")
    with _packing:
        if refresh or not (archive.exists() and record.exists()):
            with tempfile.TemporaryDirectory(dir=archive.parent) as work, replacing(archive) as draft:
                site = fetch_wheels(plan, Path(work))
                wheels = sorted(path.name for path in site.glob("*.dist-info"))
                identity = hashlib.sha256(repr((facts[1:], wheels)).encode()).hexdigest()
                (site / "ID").write_text(identity)
                (site / "IMPORTS").write_text("\n".join(plan.imports))
                (site / "BACKENDS").write_text("\n".join(plan.backends))
                with draft.open("wb") as output:
                    unpacked_bytes = _pack(_members(site, f"{TOP}/libraries"), output, last=False)
            with replacing(record) as draft:
                draft.write_text(json.dumps({"identity": identity, "unpacked_bytes": unpacked_bytes}))
        return Libraries(archive, **json.loads(record.read_text()))


def _members(folder: Path, prefix: str) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        if path.is_file() and _UNUSED_FOLDERS.isdisjoint(relative.parts[:-1]) and path.suffix != ".pyi":
            yield f"{prefix}/{relative.as_posix()}", path.read_bytes()


def _pack(members: Iterable[tuple[str, bytes]], output: IO[bytes], *, last: bool, mode: int = 0o644) -> int:
    """Write the archive and return its unpacked size. `tarfile` is no use here, as it always ends the stream."""
    total_bytes = 0
    with gzip.GzipFile("", "wb", 3, output, mtime=0) as packed:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), mode
            total_bytes += packed.write(entry.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE))
        packed.write(bytes(tarfile.RECORDSIZE * last))
    return total_bytes
