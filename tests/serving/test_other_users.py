"""A `client_socket` admits the group of its folder to inference, and nobody else."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import edgehaul_client
from edgehaul.state.inventory.device_file import config_from
from edgehaul_core.errors import UsageError
from support import tools
from support.board import Board
from support.machine import STRANGER

GROUP = STRANGER + 1


@pytest.mark.timeout(600)
def test_a_member_of_the_folders_group_can_run_models_and_cannot_manage_them(home, monkeypatch, old):
    tools.need_root()
    python = tools.python_with("3.8", ["numpy==1.17.*"])
    with tempfile.TemporaryDirectory(prefix="edgehaul-shared-") as name:
        (folder := Path(name)).chmod(0o755)
        os.chown(folder, -1, GROUP)
        for file in (edgehaul_client.__file__, tools.ROOT / "examples/on_device.py"):
            shutil.copy(file, folder)

        def example(endpoint, groups):
            user = [tools.program("setpriv"), f"--reuid={STRANGER}", f"--regid={STRANGER}", groups]
            command, environment = [*user, python, folder / "on_device.py", "net"], {"EDGEHAUL_ENDPOINT": endpoint}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=folder)
            return done.stdout + done.stderr

        socket = f"{folder}/client.sock"
        with Board(home, "board", monkeypatch, f'client_socket = "{socket}"') as board:
            board.push(old)
            assert "mean 2" in example(socket, f"--groups={GROUP}")
            assert "may not open" in example(socket, "--clear-groups")
            assert "may not open" in example(board.status().agent.endpoint, f"--groups={GROUP}")
        with Board(home, "board", monkeypatch) as board:
            assert board.models() and not Path(socket).exists()


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"client_socket": "client.sock"}, "absolute path"),
        ({"client_socket": "/" + "x" * 107}, "107 bytes"),
        ({"http_address": "127.0.0.1"}, "host:port"),
        ({"http_address": "127.0.0.1:8000", "address": "127.0.0.1"}, "need an SSH target"),
    ],
)
def test_a_listener_that_cannot_work_is_refused_in_the_devices_file(keys, refusal):
    with pytest.raises(UsageError, match=refusal):
        config_from("pi", keys, Path())
