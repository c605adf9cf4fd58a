"""A client for one tag of a repository, using the OCI distribution protocol.

oras is used only to parse challenges and fetch tokens. Its own requests have no deadline, retry for minutes, hold whole
files in memory, and send credentials to any host that a registry points to.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Optional, Union

import requests
from oras.auth import get_auth_backend
from oras.auth.utils import get_basic_auth, parse_auth_header

from edgehaul_core.errors import AccessDeniedError, EdgehaulError, NotFoundError, UnreachableError
from edgehaul_core.files import read_chunks
from edgehaul_core.http_client import host_of, pieces_of
from edgehaul_core.http_common import date_unix_s
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.session import RegistrySession, origin_of, read_bounded

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
MAX_MANIFEST_BYTES = 4 * 2**20
DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
# A registry hides a tag whose type is not accepted, and a publisher would then overwrite it.
_ACCEPTED = {
    "Accept": f"{MANIFEST_TYPE}, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json"
}
# A registry may move a blob to its final place before it responds.
_COMMIT_TIMEOUT_S = 600.0


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Stream:
    """A file as a request body of known length. It restarts from the beginning when the request is resent."""

    def __init__(self, path: Path, on_bytes: Callable[[int], None]) -> None:
        self._path, self._on_bytes = path, on_bytes

    def __len__(self) -> int:
        return self._path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        sent_bytes = 0
        for chunk in read_chunks(self._path):
            yield chunk
            sent_bytes += len(chunk)
            self._on_bytes(sent_bytes)


class Repository:
    """A context manager, for one thread at a time. It keeps its connection and its token between calls.

    Outages, 5xx and 429 raise UnreachableError, and a refusal AccessDeniedError. Nothing is retried.
    `clock_lead_s` is how far the registry's clock was ahead of this one at the last `tag_digest`, to about a second.
    """

    def __init__(self, address: OciReference, login: Login) -> None:
        self.address = address
        self.clock_lead_s = 0.0
        self._login = login
        self._session = RegistrySession(address, login)
        self._authorization: Optional[str] = None
        self._scheme = "http" if login.plain_http else None if address.is_loopback else "https"
        on_hub = address.host in DOCKER_HUB
        repository = "library/" * (on_hub and "/" not in address.repository) + address.repository
        self._root = f"{DOCKER_HUB[-1] if on_hub else address.host}/v2/{repository}/"

    def __enter__(self) -> Repository:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def tag_digest(self) -> Optional[str]:
        """The `sha256:...` of the tag's manifest, or None if there is no such tag."""
        response = self._call("HEAD", f"manifests/{self.address.tag}", (200, 404), headers=_ACCEPTED)
        if (registry_unix_s := date_unix_s(response.headers.get("Date"))) is not None:
            self.clock_lead_s = registry_unix_s - time.time()
        if response.status_code == 404:
            return None
        if re.fullmatch("sha256:[0-9a-f]{64}", digest := response.headers.get("Docker-Content-Digest", "")):
            return digest
        return None if (manifest := self.manifest()) is None else digest_of(manifest)

    def manifest(self) -> Optional[bytes]:
        with self._call("GET", f"manifests/{self.address.tag}", (200, 404), headers=_ACCEPTED, stream=True) as response:
            data = read_bounded(pieces_of(response), MAX_MANIFEST_BYTES, f"the manifest of {self.address}")
            return None if response.status_code == 404 else data

    @contextmanager
    def blob(self, digest_hex: str, offset: int = 0) -> Iterator[tuple[bool, Iterator[bytes]]]:
        """Yield whether the data starts at `offset` (otherwise it starts at 0), and the data.

        The caller must limit its size and verify it.
        """
        path, headers = f"blobs/sha256:{digest_hex}", {"Range": f"bytes={offset}-"} if offset else {}
        response = self._call("GET", path, (200, 404, *(206, 416) * bool(offset)), headers=headers, stream=True)
        resumed = response.status_code == 206 and response.headers.get("Content-Range", "").startswith(
            f"bytes {offset}-"
        )
        if response.status_code in (206, 416) and not resumed:
            response.close()
            response = self._call("GET", path, (200, 404), stream=True)
        with response:
            if response.status_code == 404:
                raise NotFoundError(f"{self.address} lacks its blob {digest_hex[:12]}", hint="Publish it again.")
            yield resumed or not offset, pieces_of(response)

    def has_blob(self, digest_hex: str) -> bool:
        return self._call("HEAD", f"blobs/sha256:{digest_hex}", (200, 404)).status_code == 200

    def put_file(self, digest_hex: str, path: Path, on_bytes: Callable[[int], None]) -> None:
        self.put_blob(digest_hex, _Stream(path, on_bytes) or b"")

    def put_blob(self, digest_hex: str, content: Union[bytes, _Stream]) -> None:
        """Upload a blob. The registry verifies the digest."""
        opened = self._call("POST", "blobs/uploads/", (202,))
        self._call(
            "PUT",
            self._session.resolve(opened.url, opened.headers.get("Location", "")),
            (201,),
            headers={"Content-Type": "application/octet-stream"},
            params={"digest": f"sha256:{digest_hex}"},
            data=content,
            patience_s=_COMMIT_TIMEOUT_S,
        )

    def put_manifest(self, data: bytes) -> None:
        self._call("PUT", f"manifests/{self.address.tag}", (201,), headers={"Content-Type": MANIFEST_TYPE}, data=data)

    def _call(self, method: str, place: str, expected: tuple[int, ...], **options: Any) -> requests.Response:
        """Send a request to `place`, which is a path in the repository or a URL.

        After an authentication challenge the request is repeated once, which also renews an expired token.
        """
        response = self._send(method, place, **options)
        if response.status_code == 401 and self._is_registry(response.url):
            response.close()
            if self._answer(response):
                response = self._send(method, place, **options)
        if response.status_code in expected:
            return response
        response.close()
        if response.status_code in (401, 403):
            raise self._denied(host_of(response.url))
        raise EdgehaulError(
            f"{host_of(response.url)} answers a {method} for {self.address} with status {response.status_code}"
            + ("" if options.get("stream") else _explanation(response)),
            hint="Check that it is an OCI registry, and that the repository exists and takes artifacts.",
        )

    def _send(self, method: str, place: str, **options: Any) -> requests.Response:
        if self._scheme is None:
            return self._find_scheme(method, place, **options)
        url = place if "://" in place else f"{self._scheme}://{self._root}{place}"
        if self._authorization and self._is_registry(url):
            options["headers"] = {**options.get("headers", {}), "Authorization": self._authorization}
        return self._session.request(method, url, **options)

    def _find_scheme(self, method: str, path: str, **options: Any) -> requests.Response:
        """Find out whether a loopback registry speaks HTTP or HTTPS, before any credentials are sent.

        HTTP is tried first. A TLS server responds to it with status 400 or by resetting the connection.
        """
        failure = None
        try:
            response = self._session.request(method, f"http://{self._root}{path}", **options)
            if response.status_code != 400:
                self._scheme = "http"
                return response
            response.close()
        except UnreachableError as error:
            if error.__cause__ is None:
                raise
            failure = error
        try:
            response = self._session.request(method, f"https://{self._root}{path}", **options)
        except UnreachableError as error:
            raise failure or error from None
        self._scheme = "https"
        return response

    def _is_registry(self, url: str) -> bool:
        return origin_of(url) == origin_of(f"{self._scheme}://{self._root}")

    def _answer(self, refusal: requests.Response) -> bool:
        """Get credentials for the challenge in `refusal`, and return whether there are any to retry with."""
        challenge, login = refusal.headers.get("WWW-Authenticate", ""), self._login
        self._authorization = None
        if challenge.lower().startswith("bearer"):
            self._authorization = f"Bearer {self._token(refusal.url, challenge)}"
        elif challenge.lower().startswith("basic") and login.username is not None:
            self._authorization = f"Basic {get_basic_auth(login.username, login.password or '')}"
        return self._authorization is not None

    def _token(self, url: str, challenge: str) -> str:
        asked, tokens = parse_auth_header(challenge), get_auth_backend("token", self._session)
        asked.realm = self._session.resolve(url, asked.realm or "")
        if self._login.username is not None:
            if self._scheme == "https" and origin_of(asked.realm)[0] != "https":
                raise AccessDeniedError(f"{self.address.host} wants the password sent without TLS")
            tokens.set_basic_auth(self._login.username, self._login.password or "")
        try:
            token = tokens.request_token(asked)
        except (ValueError, AttributeError, RecursionError) as error:
            raise UnreachableError(f"{host_of(asked.realm)} answers with something other than a token") from error
        if not isinstance(token, str) or not re.fullmatch("[!-~]+", token):
            raise self._denied(host_of(asked.realm))
        return token

    def _denied(self, host: str) -> AccessDeniedError:
        who = "without a login" if self._login.username is None else f"to {self._login.username!r}"
        return AccessDeniedError(
            f"{host} denies access to {self.address} {who}",
            hint=f"Check the repository's name, and log in with `docker login {self.address.host}`.",
        )


def _explanation(response: requests.Response) -> str:
    try:
        return f" ({response.json()['errors'][0]['message']!r:.200})"
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
