"""A power cut: only what was synced is certain to be on the disk.

The agent's `os.fsync` is wrapped so that it also copies the file, or lists the folder, under its inode's number.
After the kill, the store is built anew from those records alone.
"""

import json
import os
import shutil
import stat
import threading
from contextlib import suppress
from pathlib import Path


def watch_syncs(records):
    """In the agent. Nothing is recorded while the folder `records` does not exist."""
    fsync = os.fsync

    def recording(descriptor):
        fsync(descriptor)
        if os.path.isdir(records):  # noqa: PTH112
            _record(Path(f"/proc/self/fd/{getattr(descriptor, 'fileno', lambda: descriptor)()}"), Path(records))

    os.fsync = os.fdatasync = recording


def flush(store, records):
    """Take all that the store holds as written back, and begin to record."""
    draft = records.with_suffix(".draft")
    draft.mkdir()
    for path in (store, *store.rglob("*")):
        with suppress(FileNotFoundError):
            _record(path, draft)
    draft.rename(records)


def lose_unsynced(store, records, *, names_survive):
    """Unsynced content is zeros. Unsynced names are gone, or with `names_survive` reached the disk before it."""
    tree = _survivors(store, store.stat().st_ino, records, names_survive)
    for entry in store.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    _build(store, tree)
    shutil.rmtree(records)


def _record(path, records):
    found, draft = path.stat(), records / f"draft-{threading.get_ident()}"
    if stat.S_ISDIR(found.st_mode):
        draft.write_text(json.dumps(_listing(path)))
        draft.replace(records / f"folder-{found.st_ino}")
    else:
        shutil.copyfile(path, draft)
        draft.replace(records / f"file-{found.st_ino}")


def _listing(folder):
    entries = {}
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):
            found = entry.stat()
            entries[entry.name] = (found.st_ino, stat.S_ISDIR(found.st_mode), found.st_size)
    return entries


def _survivors(folder, inode, records, names_survive):
    entries = _listing(folder) if names_survive else json.loads(_read(records / f"folder-{inode}") or "{}")
    return {
        name: _survivors(folder / name, inode, records, names_survive)
        if is_folder
        else _read(records / f"file-{inode}").ljust(size_bytes, b"\0")
        for name, (inode, is_folder, size_bytes) in entries.items()
    }


def _read(record):
    return record.read_bytes() if record.exists() else b""


def _build(folder, tree):
    for name, content in tree.items():
        if isinstance(content, dict):
            (folder / name).mkdir(mode=0o700)
            _build(folder / name, content)
        else:
            (folder / name).write_bytes(content)
