"""A client for one tag of a repository, using the OCI distribution protocol.

The library oras does not serve here. Its requests have no deadline, retry for minutes, hold whole files in memory,
and send credentials to any host that a registry points to.
"""

from __future__ import annotations

import hashlib
import re
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Optional

import requests

from edgehaul_core.errors import AccessDeniedError, EdgehaulError, NotFoundError, UnreachableError
from edgehaul_core.http_client import host_of, pieces_of
from edgehaul_core.http_common import date_unix_s
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.reasons import codes_of, reason_of
from edgehaul_core.registry.session import RegistrySession, origin_of, read_bounded

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
MAX_MANIFEST_BYTES = 4 * 2**20
DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
# A registry hides a tag whose type is not accepted, and a publisher would then overwrite it.
_ACCEPTED = {
    "Accept": f"{MANIFEST_TYPE}, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json"
}
_PARAMETER = re.compile(r'\b(\w+)\s*=\s*(?:"([^"]*)"|([^\s,;]*))')


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class RefusedError(EdgehaulError):
    """A registry answered a request with a status that is neither expected, nor a denial, nor an outage."""

    def __init__(self, message: str, *, hint: str, method: str, status: int, codes: set[str]) -> None:
        super().__init__(message, hint=hint)
        self.method, self.status, self.codes = method, status, codes


class Repository:
    """A context manager, for one thread at a time. It keeps its connection and its token between calls.

    Outages, 5xx and 429 raise UnreachableError, 401 and 403 AccessDeniedError, and other refusals RefusedError.
    Nothing is retried.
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
        self._pushes = False
        self._name = "library/" * (on_hub and "/" not in address.repository) + address.repository
        self._root = f"{DOCKER_HUB[-1] if on_hub else address.host}/v2/{self._name}/"

    def __enter__(self) -> Repository:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def ask_to_push(self) -> None:
        """From now on ask for tokens that allow both pulling and pushing, starting with the next request.

        Docker Hub and Quay grant nothing on a missing repository to a client that asks only to pull.
        """
        self._pushes = True
        if self._authorization and self._authorization.startswith("Bearer"):
            self._authorization = None

    def tag_digest(self) -> Optional[str]:
        """The `sha256:...` of the tag's manifest, or None if there is no such tag."""
        response = self.call("HEAD", f"manifests/{self.address.tag}", (200, 404), headers=_ACCEPTED)
        if (registry_unix_s := date_unix_s(response.headers.get("Date"))) is not None:
            self.clock_lead_s = registry_unix_s - time.time()
        if response.status_code == 404:
            return None
        if re.fullmatch("sha256:[0-9a-f]{64}", digest := response.headers.get("Docker-Content-Digest", "")):
            return digest
        return None if (manifest := self.manifest()) is None else digest_of(manifest)

    def manifest(self) -> Optional[bytes]:
        with self.call("GET", f"manifests/{self.address.tag}", (200, 404), headers=_ACCEPTED, stream=True) as response:
            if response.status_code == 404:
                return None
            return read_bounded(pieces_of(response), MAX_MANIFEST_BYTES, f"the manifest of {self.address}")

    @contextmanager
    def blob(self, digest_hex: str, offset: int = 0) -> Iterator[tuple[bool, Iterator[bytes]]]:
        """Yield whether the data starts at `offset` (otherwise it starts at 0), and the data.

        The caller must limit its size and verify it.
        """
        path, headers = f"blobs/sha256:{digest_hex}", {"Range": f"bytes={offset}-"} if offset else {}
        response = self.call("GET", path, (200, 404, *(206, 416) * bool(offset)), headers=headers, stream=True)
        resumed = response.status_code == 206 and response.headers.get("Content-Range", "").startswith(
            f"bytes {offset}-"
        )
        if response.status_code in (206, 416) and not resumed:
            response.close()
            response = self.call("GET", path, (200, 404), stream=True)
        with response:
            if response.status_code == 404:
                raise NotFoundError(f"{self.address} lacks its blob {digest_hex[:12]}", hint="Publish it again.")
            yield resumed or not offset, pieces_of(response)

    def has_blob(self, digest_hex: str) -> bool:
        return self.call("HEAD", f"blobs/sha256:{digest_hex}", (200, 404)).status_code == 200

    def put_manifest(self, data: bytes, *, tagged: bool = True) -> None:
        """Point the tag at the manifest, or else only store it under its digest."""
        place = f"manifests/{self.address.tag if tagged else digest_of(data)}"
        self.call("PUT", place, (200, 201), headers={"Content-Type": MANIFEST_TYPE}, data=data)

    def location_of(self, response: requests.Response) -> Optional[str]:
        location = response.headers.get("Location")
        return self._session.resolve(response.url, location) if location else None

    def call(self, method: str, place: str, expected: tuple[int, ...], **options: Any) -> requests.Response:
        """Send a request to `place`, which is a path in the repository or a URL.

        After an authentication challenge the request is repeated once, which also renews an expired token.
        """
        if method not in ("GET", "HEAD") and not self._pushes:
            self.ask_to_push()
        response = self._send(method, place, **options)
        if response.status_code == 401 and self._is_registry(response.url):
            response.close()
            if self._answer(response):
                response = self._send(method, place, **options)
        if response.status_code in expected:
            return response
        response.close()
        if method == "HEAD":
            response = self._explained(response, place, options)
        if response.status_code in (401, 403):
            raise self._denied(response)
        changes_tag = (method, place) == ("PUT", f"manifests/{self.address.tag}")
        raise RefusedError(
            f"{host_of(response.url)} answers a {method} for {self.address} with status {response.status_code}"
            + reason_of(response),
            hint="If the registry keeps tags from changing, exempt this one or use a new tag."
            if changes_tag and response.status_code != 404 and "MANIFEST_INVALID" not in codes_of(response)
            else "Check that it is an OCI registry, and that the repository exists and takes artifacts.",
            method=method,
            status=response.status_code,
            codes=codes_of(response),
        )

    def _explained(self, refusal: requests.Response, place: str, options: dict[str, Any]) -> requests.Response:
        """The answer to a HEAD has no body, so the same refusal of a GET gives the reason."""
        with suppress(EdgehaulError), self._send("GET", place, **{**options, "stream": True}) as response:
            if response.status_code == refusal.status_code >= 400:
                return response
        return refusal

    def _send(self, method: str, place: str, **options: Any) -> requests.Response:
        if self._scheme is None:
            return self._find_scheme(method, place, **options)
        root = f"{self._scheme}://{self._root}"
        url = self._session.resolve(root, place) if "://" in place else root + place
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
            self._authorization = self._basic()
        return self._authorization is not None

    def _token(self, url: str, challenge: str) -> str:
        # The header may list several challenges, and the first is the one that is answered.
        asked = {key.lower(): quoted or bare for key, quoted, bare in reversed(_PARAMETER.findall(challenge))}
        login, headers = self._login, {"Accept": "application/json"}
        realm = self._session.resolve(url, asked.get("realm") or "")
        if login.username is not None:
            if self._scheme == "https" and origin_of(realm)[0] != "https":
                raise AccessDeniedError(f"{self.address.host} wants the password sent without TLS")
            headers["Authorization"] = self._basic()
        params = {"service": asked.get("service"), "scope": self._scopes(asked.get("scope") or "")}
        response = self._session.request("GET", realm, headers=headers, params=params)
        if response.status_code != 200:
            raise self._denied(response)
        try:
            answer = response.json()
            token = answer.get("token") or answer.get("access_token")
        except (ValueError, AttributeError, RecursionError) as error:
            raise UnreachableError(f"{host_of(realm)} answers with something other than a token") from error
        if not isinstance(token, str) or not re.fullmatch("[!-~]+", token):
            raise self._denied(response)
        return token

    def _scopes(self, challenged: str) -> list[str]:
        """The challenge's own name for the repository is kept, because a proxy may have rewritten ours."""
        scopes = challenged.split()
        if not self._pushes:
            return scopes
        for index, scope in enumerate(scopes):
            if scope.startswith("repository:"):
                resource, _, actions = scope.rpartition(":")
                scopes[index] = f"{resource}:{','.join(dict.fromkeys(['pull', 'push', *actions.split(',')]))}"
        return scopes or [f"repository:{self._name}:pull,push"]

    def _basic(self) -> str:
        pair = f"{self._login.username}:{self._login.password or ''}"
        return f"Basic {b64encode(pair.encode()).decode()}"

    def _denied(self, response: requests.Response) -> AccessDeniedError:
        who = "without a login" if self._login.username is None else f"to {self._login.username!r}"
        reason = reason_of(response) if response.status_code != 200 else ""
        rights = " as a user who may pull and push" if self._pushes else ""
        return AccessDeniedError(
            f"{host_of(response.url)} denies access to {self.address} {who}{reason}",
            hint=f"Check the repository's name, and log in with `docker login {self.address.host}`{rights}.",
        )
