"""A real docker-registry, and skopeo as a client that we did not write."""

import base64
import json
import os
import subprocess
from pathlib import Path

from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.upload import Uploader
from support import tools
from support.board import wait_until
from support.machine import free_port


def self_signed(folder, host="127.0.0.1"):
    """A certificate for `host` that is its own authority, and its key."""
    certificate, key = folder / "ca.crt", folder / "tls.pem"
    command = [tools.program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = ["-subj", "/CN=registry", "-addext", f"subjectAltName=IP:{host}"]
    subprocess.run([*command, *names, "-nodes", "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Registry:
    """A context manager. With a `password`, it admits only `username`; with `tls`, `authority` is its PEM file.

    With `tokens`, a TokenService, it admits that service's tokens.
    `namespace` and `host` put it in a network namespace. Its port and contents outlast `stop` and `start`.
    """

    username = "tester"

    def __init__(self, folder, *, password=None, tls=False, tokens=None, namespace=None, host="127.0.0.1"):
        self.folder, self.password, self.host = Path(folder), password, f"{host}:{free_port()}"
        self.log, self.authority = self.folder / "log", None
        self._entering = [tools.program("ip"), "netns", "exec", namespace] if namespace else []
        self.folder.mkdir(parents=True, exist_ok=True)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}, "delete": {"enabled": True}},
            "http": {"addr": self.host, "secret": "shared by nothing"},
        }
        if tls:
            self.authority, key = self_signed(self.folder, host)
            config["http"]["tls"] = {"certificate": str(self.authority), "key": str(key)}
        if tokens:
            config["auth"] = {"token": tokens.settings}
        elif password:
            command = [tools.program("htpasswd"), "-cbBC4", self.folder / "users", self.username, password]
            subprocess.run(command, check=True, capture_output=True)
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(self.folder / "users")}}
        (self.folder / "config.yml").write_text(json.dumps(config))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [*self._entering, tools.program("docker-registry"), "serve", self.folder / "config.yml"]
        with self.log.open("w") as log:
            environment = {**os.environ, "OTEL_TRACES_EXPORTER": "none"}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        wait_until(lambda: self.process.poll() is not None or "listening on" in self.log.read_text())
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def address(self, name="models/net:stable"):
        return f"oci://{self.host}/{name}"

    def repository(self, address):
        authority = self.authority and self.authority.read_text()
        return Repository(OciReference.parse(address), Login(self.password and self.username, self.password, authority))

    def blob_path(self, digest_hex):
        """Where it keeps a blob, for a test to damage."""
        return self.folder / "data/docker/registry/v2/blobs/sha256" / digest_hex[:2] / digest_hex / "data"

    def log_in(self, folder, monkeypatch):
        """As `docker login` would, with DOCKER_CONFIG at `folder`."""
        log_in(folder, monkeypatch, self.host, self.username, self.password)

    def put_blob(self, address, data):
        """Returns its digest and size, as a manifest gives them."""
        with self.repository(address) as repository:
            return {"digest": Uploader(repository).put_bytes(data), "size": len(data)}

    def copy_to(self, address, other, name="mirror/net:stable"):
        """By a plain `skopeo copy`. Returns the new address."""
        flags = []
        for side, registry in (("src", self), ("dest", other)):
            flags += [f"--{side}-cert-dir={registry.folder}" if registry.authority else f"--{side}-tls-verify=false"]
            flags += [f"--{side}-creds={registry.username}:{registry.password}"] * bool(registry.password)
        skopeo("copy", *flags, address, other.address(name))
        return other.address(name)


def log_in(folder, monkeypatch, host, username, password):
    folder.mkdir(exist_ok=True)
    auth = base64.b64encode(f"{username}:{password}".encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))


def skopeo(*arguments):
    words = [str(word).replace("oci://", "docker://") for word in arguments]
    done = subprocess.run([tools.program("skopeo"), "--insecure-policy", *words], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
