import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgehaul.registry.docker_credentials import login_for
from edgehaul.registry.signing import public_key, read_public_keys, signing_key
from edgehaul.state.home import Home
from edgehaul_core import errors
from edgehaul_core.pki import keys
from edgehaul_core.registry.address import OciReference
from support import tools


def test_the_host_key_is_made_once_and_private():
    home = Home.from_environment()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(public_key, [home] * 4))) == 1
    assert [(file.name, file.stat().st_mode & 0o777) for file in (home.root / "signing").iterdir()] == [
        ("key.pem", 0o600)
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_key_files_survive_windows(tmp_path, encoding):
    made = subprocess.check_output([tools.program("openssl"), "genpkey", "-algorithm", "ed25519"], text=True)
    private, public = tmp_path / "private.pem", tmp_path / "public.pem"
    private.write_text(made, encoding, newline="\r\n")
    public.write_text(keys.public_key_of(made), encoding, newline="\r\n")
    signature = keys.sign(signing_key(Home.from_environment(), private), b"a")
    (trusted,) = read_public_keys([public, public])
    assert keys.verifies(trusted, signature, b"a") and not keys.verifies(trusted, signature, b"b")
    with pytest.raises(errors.ConfigError, match=r"private\.pem cannot be used: it is not a PEM public key"):
        read_public_keys([private])
    with pytest.raises(errors.ConfigError, match="not a PEM private key"):
        signing_key(Home.from_environment(), public)
    with pytest.raises(errors.ConfigError, match="no certificate"):
        login_for(OciReference("a.invalid", "net", "v1"), registry_ca=public)


def test_logins_come_from_dockers_configuration(tmp_path, monkeypatch):
    def login(host, **config):
        (tmp_path / "docker" / "config.json").write_text(json.dumps(config))
        found = login_for(OciReference(host, "net", "v1"))
        return found.username, found.password

    (tmp_path / "docker").mkdir()
    helper = tmp_path / "docker-credential-vault"
    helper.write_text(
        '#!/bin/sh\n[ "$(cat)" = a.invalid ] && echo \'{"Username": "kept", "Secret": "s"}\' && exit\n'
        "echo credentials not found in native keychain; exit 1\n"
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    entry = {"auth": base64.b64encode(b"me:a:b").decode()}

    assert login("docker.io", auths={"https://index.docker.io/v1/": entry}) == ("me", "a:b")
    assert login("a.invalid:5000", auths={"a.invalid": entry}) == (None, None)
    assert login("a.invalid", auths={"a.invalid": entry}, credHelpers={"a.invalid": "vault"}) == ("kept", "s")
    assert login("b.invalid", credsStore="vault") == login("b.invalid", credsStore="absent") == (None, None)
    with pytest.raises(errors.ConfigError, match="docker-credential-absent gave no login"):
        login("a.invalid", auths={"a.invalid": {}}, credsStore="absent")
    with pytest.raises(errors.ConfigError, match="cannot be read as Docker's"):
        login("a.invalid", auths=["a.invalid"])
