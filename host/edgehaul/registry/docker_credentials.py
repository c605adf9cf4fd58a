"""The user's Docker credentials.

The library oras reads these too, but it ignores DOCKER_CONFIG and Docker Hub's aliases, prints, and waits on a
helper for ever.
"""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from edgehaul.common.paths import StrPath
from edgehaul.registry.signing import read_pem
from edgehaul_core.errors import ConfigError
from edgehaul_core.http_common import tls_context
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.client import DOCKER_HUB

_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_TIMEOUT_S = 60
_ANONYMOUS = (None, None)


def login_for(address: OciReference, *, plain_http: bool = False, registry_ca: StrPath | None = None) -> Login:
    """With no user name if Docker has none for that registry."""
    pem = read_authority(registry_ca)
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    try:
        config = json.loads(path.read_bytes().strip() or "{}") if path.exists() else {}
        username, password = _credentials(config, _plain(address.host))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        hint = "Repair it, or set DOCKER_CONFIG to another folder."
        raise ConfigError(f"{path} cannot be read as Docker's configuration", hint=hint) from error
    return Login(username, password, pem, plain_http)


def read_authority(path: StrPath | None) -> str | None:
    if path is None:
        return None
    tls_context(pem := read_pem(path), "--registry-ca")
    return pem


def _credentials(config: dict[str, Any], host: str) -> tuple[str | None, str | None]:
    entry, own_helper = (_entry(config.get(table) or {}, host) for table in ("auths", "credHelpers"))
    inline = entry and (entry.get("auth") or entry.get("username"))
    if helper := own_helper or config.get("credsStore"):
        try:
            if found := _ask(helper, _HUB_KEY if host == DOCKER_HUB[0] else host):
                return found
        except ConfigError:
            # A broken store must not bar a registry for which it is not needed.
            if not inline and (own_helper or entry is not None):
                raise
    if not inline:
        return _ANONYMOUS
    if not entry.get("auth"):
        return str(entry["username"]), str(entry.get("password", ""))
    username, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
    return username, password


def _entry(table: dict[str, Any], host: str) -> Any:
    return table.get(host, next((value for key, value in table.items() if _plain(key) == host), None))


def _plain(key: str) -> str:
    """Docker's keys may be URLs."""
    host = re.sub("^https?://", "", key.lower()).partition("/")[0]
    return DOCKER_HUB[0] if host in DOCKER_HUB else host


def _ask(helper: str, server: str) -> tuple[str, str] | None:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run([program, "get"], input=server, capture_output=True, text=True, timeout=_HELPER_TIMEOUT_S)
        if done.returncode == 0:
            answer = json.loads(done.stdout)
            return (str(answer["Username"]), str(answer["Secret"])) if answer["Secret"] else None
        if "credentials not found" in (fault := (done.stdout + done.stderr).strip()):
            return None
    except OSError as error:
        fault = str(error.strerror)
    except subprocess.TimeoutExpired:
        fault = f"no answer in {_HELPER_TIMEOUT_S} s"
    except (ValueError, LookupError, TypeError):
        fault = "its answer is malformed"
    raise ConfigError(f"{program} gave no login for {server}: {fault:.200}", hint="Repair it, or log in again.")
