import errno
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgehaul import NotFoundError, UnreachableError, roll_out
from edgehaul_agent.sensors import memory
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.log import AgentLog
from edgehaul_core import endpoint
from edgehaul_core.errors import ConfigError, DamagedFileError, NotServingError, OutOfMemoryError, StorageError
from support import models
from support.board import Board


def zero_half(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size // 2))


def model_blob(board):
    manifest = board.history("net").active.manifest
    return board.store / "blobs" / next(file.digest for file in manifest.files if file.path == manifest.model)


def test_transfers_in_progress_share_the_free_space(tmp_path):
    blobs = Blobs(tmp_path, set)
    most = blobs.free_bytes() * 2 // 3
    with blobs.reserving(lambda: most), pytest.raises(StorageError), blobs.reserving(lambda: most):
        pass


@pytest.mark.field_report("microsoft/foundry-local#909")
def test_a_full_length_damaged_copy_never_serves_and_a_push_repairs_it(board, old):
    board.push(old)
    blob = model_blob(board)
    board.stop_agent()
    zero_half(blob)
    with pytest.raises(NotServingError, match=r"damaged.*Push the model again"):
        board.factor()
    repaired = board.push(old)
    assert (repaired.version, repaired.sent_bytes > 0, board.factor()) == (1, True, 2)


def test_a_damaged_release_cannot_be_rolled_back_to(board, old, new):
    board.push(old)
    blob = model_blob(board)
    board.push(new)
    zero_half(blob)
    with pytest.raises(DamagedFileError):
        board.rollback("net")
    assert board.factor() == 3


@pytest.mark.field_report("balena-os/balena-supervisor#674")
def test_too_little_disk_is_refused_before_any_byte(board, old, tmp_path):
    board.inject("agent", "from edgehaul_agent.store.blobs import Blobs; Blobs.free_bytes = lambda self: 6_000_000")
    board.push(old)
    steps = []
    with pytest.raises(StorageError, match=r"needs 8.0 MB of disk and has 1.8 MB.*Version 1 is still serving"):
        board.push(models.heavy(tmp_path / "net.onnx", 8_000_000), on_progress=steps.append)
    assert not any(step.total_bytes for step in steps)
    assert (board.factor(), board.status().state) == (2, "degraded")

    # This fits the disk but not the agent's reserve, which a rollout must learn before any canary has switched.
    result = roll_out([board], models.heavy(tmp_path / "net.onnx", 3_000_000))
    assert "needs 3.0 MB of disk and has 1.8 MB" in result.rollout.reason
    assert result.rollout.steps[0].stage == "preflight"


@pytest.mark.field_report("balena-os/balena-supervisor#674")
def test_a_disk_that_fills_during_a_transfer_leaves_the_old_model(board, old, tmp_path):
    board.push(old)
    before = board.blobs()
    board.agent.rlimit(1, (1_000_000, 1_000_000))  # RLIMIT_FSIZE: a write past it fails as on a full disk.
    with pytest.raises(StorageError, match="cannot be written"):
        board.push(models.heavy(tmp_path / "net.onnx", 8_000_000))
    assert (board.factor(), board.blobs(), list(board.store.glob("partial/*"))) == (2, before, [])


def test_history_is_bounded_and_unnamed_files_are_collected(home, monkeypatch, tmp_path):
    with Board(home, "small", monkeypatch, "keep_releases = 2") as board:
        for factor in (2, 3, 4):
            board.push(models.scaling(tmp_path / "net.onnx", factor))
        releases = board.history("net").releases
        assert [release.version for release in releases] == [2, 3]
        assert board.blobs() == {file.digest for release in releases for file in release.manifest.files}
        with pytest.raises(NotFoundError, match=r"no version 1.*2, 3"):
            board.rollback("net", to=1)
        board.remove("net")
        assert (board.blobs(), board.models(), board.agent.children()) == (set(), [], [])


def test_only_its_owner_can_reach_the_socket_and_the_store(board):
    socket = Path(board.status().agent.endpoint.removeprefix("unix:"))
    for path in (socket, socket.parent, board.store):
        assert (stat.S_IMODE(path.stat().st_mode) & 0o077, path.stat().st_uid) == (0, os.getuid())


def test_no_socket_is_put_in_a_folder_that_others_can_enter(tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "Path", lambda _: tmp_path)
    tmp_path.chmod(0o755)
    with pytest.raises(ConfigError, match="not a private folder"):
        endpoint.runtime_folder()


def test_a_store_from_a_newer_release_is_left_alone(board, old):
    board.push(old)
    before = board.blobs()
    board.stop_agent()
    with closing(sqlite3.connect(board.store / "catalog.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UnreachableError, match=r"schema 99.*Upgrade the agent"):
        board.models()
    assert board.blobs() == before


def test_the_log_survives_half_a_line(tmp_path):
    line = '{"unix_s": 1, "level": "info", "model": "a", "text": "%s"}\n'
    (tmp_path / "agent.log.1").write_text(line % "older")
    (tmp_path / "agent.log").write_text(line[:20] + "\n" + line % "newer")
    assert [line.text for line in AgentLog(tmp_path).tail(5, "a")] == ["older", "newer"]
    assert AgentLog(tmp_path).tail(5, "b") == []


def test_available_memory_is_the_tightest_of_the_machine_and_the_control_groups(tmp_path):
    assert memory.available_bytes(tmp_path) is None
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    5000 kB\n",
        "proc/self/cgroup": "0::/user/agent\n",
        "sys/fs/cgroup/user/agent/memory.max": "max\n",
        "sys/fs/cgroup/user/memory.max": "3000\n",
        "sys/fs/cgroup/user/memory.current": "2000\n",
        "sys/fs/cgroup/user/memory.stat": "anon 1500\ninactive_file 400\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available_bytes(tmp_path) == 1400


@pytest.mark.parametrize("number", [errno.EMFILE, errno.EACCES])
def test_a_catalog_that_cannot_be_opened_is_not_taken_for_damaged(tmp_path, monkeypatch, number):
    catalog = Catalog(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def refuse(path):
        raise OSError(number, os.strerror(number), str(path))

    with monkeypatch.context() as unreadable:
        unreadable.setattr(Path, "read_bytes", refuse)
        assert catalog.faults() == []
        with pytest.raises(OSError, match=r"catalog\.sqlite"):
            Catalog(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_rollback_keeps_as_many_releases_as_the_last_push_asked_for(home, monkeypatch, tmp_path):
    for factor, keep in ((1, 1), (2, 8), (3, 8)):
        with Board(home, "board", monkeypatch, f"keep_releases = {keep}") as board:
            board.push(models.scaling(tmp_path / str(factor) / "net.onnx", factor), compile=False)
    with board:
        board.rollback("net", to=1)
        assert [release.version for release in board.history("net").releases] == [1, 2, 3]


def test_a_release_that_could_not_load_again_is_not_stopped_to_make_room(board, old, new):
    board.inject("agent", "from edgehaul_agent.sensors import memory; memory.available_bytes = lambda: 1000")
    board.push(old)
    worker_pid = board.model().worker_pid
    zero_half(model_blob(board))
    with pytest.raises(OutOfMemoryError, match="a file of it is damaged"):
        board.push(new)
    assert (board.factor(), board.model().worker_pid) == (2, worker_pid)
    board.push(old)
    assert board.push(new).version == 2


def test_the_agent_outlives_a_cleaner_of_temporary_files_and_its_own_leftovers(board):
    (board.store / "scratch").mkdir(parents=True)
    (board.store / "scratch" / "leftover").touch()
    board.inject("agent", "from edgehaul_agent.rpc import listeners; listeners._RETRY_S = 0.05")
    pid = board.status().agent.pid
    board.close()
    endpoint.socket_path(board.store).unlink()
    assert board.status().agent.pid == pid


def test_uninstalling_needs_the_installed_store(tmp_path):
    (installed := tmp_path / ".edgehaul").mkdir()
    command = [sys.executable, "-m", "edgehaul_agent", "uninstall", "--store", tmp_path / "other"]
    done = subprocess.run(command, env={**os.environ, "HOME": str(tmp_path)}, capture_output=True, text=True)
    assert "not the installed agent's store" in done.stdout and installed.exists()
