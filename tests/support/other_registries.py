"""Real registries from conda-forge that share no server code with Distribution. Each yields its host and port."""

import getpass
import os
import socket
import subprocess
from contextlib import contextmanager

from support import tools
from support.board import wait_until
from support.machine import free_port

USERNAME, PASSWORD = "tester", "a long secret"
_GITEA_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""


def _programs():
    return tools.conda_programs("registries", "gitea=1.25", "crane=0.21")


@contextmanager
def gitea(folder):
    """It has its own token service. USERNAME owns the repositories below `USERNAME/`."""
    port, settings = free_port(), folder / "app.ini"
    settings.write_text(_GITEA_SETTINGS.format(user=getpass.getuser(), folder=folder, port=port))
    command = [_programs() / "gitea", "--config", settings]
    environment = {**os.environ, "HOME": str(folder), "PATH": f"{_programs()}:{os.environ['PATH']}"}
    user = ["--username", USERNAME, "--password", PASSWORD, "--email", "tester@host.invalid"]
    for arguments in (["migrate"], ["admin", "user", "create", *user, "--must-change-password=false"]):
        subprocess.run([*command, *arguments], env=environment, check=True, capture_output=True, timeout=120)
    with _serving([*command, "web"], port, folder, environment) as host:
        yield host


@contextmanager
def crane(folder):
    """go-containerregistry's registry. It admits everybody, and cannot report the state of an upload."""
    port = free_port()
    with _serving([_programs() / "crane", "registry", "serve", f"--address=127.0.0.1:{port}"], port, folder) as host:
        yield host


@contextmanager
def _serving(command, port, folder, environment=None):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    log = folder / "output"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            wait_until(lambda: process.poll() is not None or listens())
            assert process.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
