"""An edition as an OCI artifact: one image manifest, whose config is the edition and whose layers are its files.

gitlab.com and Quay accept only the media types on their lists. So the manifest has the types that ORAS gives to plain
files, and an annotation says what it is. The config is not typed as an image's, because copying tools would then
compress the layers and so change their digests.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from typing import Any, Optional

from edgehaul_core.errors import SignatureError, UnsupportedModelError, UsageError, VersionMismatchError
from edgehaul_core.pki import keys as signatures
from edgehaul_core.registry.client import MANIFEST_TYPE, MAX_MANIFEST_BYTES, RefusedError, Repository, digest_of
from edgehaul_core.registry.edition import Edition
from edgehaul_core.registry.session import read_bounded
from edgehaul_core.registry.upload import Uploader
from edgehaul_core.serialization import UnknownKeyError, from_versioned, to_versioned

SCHEMA = 1
EDITION_TYPE = "application/vnd.edgehaul.edition.v1+json"
CONFIG_TYPE = "application/vnd.unknown.config.v1+json"
FILE_TYPE = "application/vnd.oci.image.layer.v1.tar"
TYPE = "vnd.edgehaul.type"
SIGNATURE = "vnd.edgehaul.signature"
MAX_EDITION_BYTES = 32 * 2**20
_PURPOSE = b"edgehaul edition v1\n"


class UntrustedKeyError(SignatureError):
    """The edition is signed, but not by any of the trusted keys."""


class WrongBytesError(SignatureError):
    """The manifest is valid, but the registry returned a different edition from the one that it names."""


def read_edition(repository: Repository, keys: Sequence[str]) -> Optional[tuple[str, Edition]]:
    """The digest of the tag's manifest, and its edition; None if there is no such tag."""
    manifest = repository.manifest()
    return None if manifest is None else (digest_of(manifest), edition_of(manifest, repository, keys))


def edition_of(manifest: bytes, repository: Repository, keys: Sequence[str]) -> Edition:
    """Verify the signature against the public `keys`, and only then fetch and parse the edition."""
    digest, size_bytes = _signed_config(manifest, keys, repository)
    with repository.blob(digest.partition(":")[2]) as (_, pieces):
        try:
            data = read_bounded(pieces, size_bytes, "the edition")
        except UnsupportedModelError:
            data = b""
    if digest_of(data) != digest:
        raise WrongBytesError(f"the edition at {repository.address} is not the one that was signed")
    return _parse(data)


def write_edition(repository: Repository, edition: Edition, private_key: str) -> tuple[str, int]:
    """Point the tag at `edition`, whose files are uploaded. Return the manifest's digest and the edition's size."""
    data = _compact(to_versioned(edition, SCHEMA))
    digest = digest_of(data)
    signature = signatures.sign(private_key, _PURPOSE + digest.encode())
    manifest = _manifest(
        {"digest": digest, "size": len(data), "annotations": {TYPE: EDITION_TYPE}},
        [(f"sha256:{file.digest}", file.size_bytes) for file in edition.files],
        {SIGNATURE: base64.b64encode(signature).decode()},
    )
    if len(data) > MAX_EDITION_BYTES or len(manifest) > MAX_MANIFEST_BYTES:
        raise UsageError(
            f"{len(edition.files)} files are more than a tag can list", hint="Give fewer samples or fewer targets."
        )
    Uploader(repository).put_bytes(data)
    repository.put_manifest(manifest)
    return digest_of(manifest), len(data)


def write_probe(repository: Repository) -> None:
    """Store a tiny untagged manifest with an edition's media types, or raise the registry's refusal.

    This creates the repository where a push does that. The bytes never change, so a repository gets at most one probe.
    """
    uploader, config, layer = Uploader(repository), b"{}", b"Edgehaul checked that it may publish here.\n"
    manifest = _manifest(
        {"digest": uploader.put_bytes(config), "size": len(config)},
        [(uploader.put_bytes(layer), len(layer))],
        {"org.opencontainers.image.description": "Edgehaul's probe. It is safe to delete."},
    )
    try:
        repository.put_manifest(manifest, tagged=False)
    except RefusedError as error:
        # Any other refusal may concern only untagged manifests.
        if error.status == 415 or "MANIFEST_INVALID" in error.codes:
            raise


def _manifest(config: dict[str, Any], layers: Sequence[tuple[str, int]], annotations: dict[str, str]) -> bytes:
    return _compact(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": {"mediaType": CONFIG_TYPE, **config},
            "layers": [{"mediaType": FILE_TYPE, "digest": digest, "size": size} for digest, size in layers],
            "annotations": annotations,
        }
    )


def _signed_config(manifest: bytes, keys: Sequence[str], repository: Repository) -> tuple[str, int]:
    digest, size_bytes, text = _config(manifest, repository)
    if not text:
        raise SignatureError(f"{repository.address} is not signed", hint="Publish it with `deploy publish`.")
    try:
        signature = base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        signature = b""
    if not any(signatures.verifies(key, signature, _PURPOSE + digest.encode()) for key in keys):
        raise UntrustedKeyError(
            f"{repository.address} is signed by no trusted key, or was changed after it was signed",
            hint="If you trust its publisher, name their public key with --key.",
        )
    return digest, size_bytes


def _config(manifest: bytes, repository: Repository) -> tuple[str, int, Any]:
    """The edition's digest, size and signature, as the manifest gives them."""
    try:
        data = json.loads(manifest)
        kind, digest, size_bytes = (data["config"][key] for key in ("mediaType", "digest", "size"))
        # An edition that 0.1.0 published has its type as the config's media type.
        if kind == CONFIG_TYPE:
            kind = data["config"]["annotations"][TYPE]
        if re.fullmatch(r"application/vnd\.edgehaul\.edition\.v\d+\+json", kind) and kind != EDITION_TYPE:
            raise _too_new(f"its type is {kind:.80}")
        if kind != EDITION_TYPE or not re.fullmatch("sha256:[0-9a-f]{64}", digest) or type(size_bytes) is not int:
            raise ValueError(kind)
        signature = (data.get("annotations") or {}).get(SIGNATURE)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnsupportedModelError(
            f"{repository.address} holds something other than an Edgehaul release", hint="Name another tag."
        ) from error
    if size_bytes > MAX_EDITION_BYTES:
        raise UnsupportedModelError(f"the edition at {repository.address} is larger than {MAX_EDITION_BYTES} bytes")
    return digest, size_bytes, signature


def _parse(text: bytes) -> Edition:
    try:
        return from_versioned(Edition, json.loads(text), SCHEMA)
    except UnknownKeyError as error:
        raise _too_new(str(error)) from error
    except (ValueError, RecursionError, UsageError) as error:
        raise UnsupportedModelError(f"the edition is malformed: {error}") from error


def _too_new(sign: str) -> VersionMismatchError:
    return VersionMismatchError(
        f"the edition comes from a newer Edgehaul: {sign}", hint="Upgrade the side that reads it."
    )


def _compact(data: Any) -> bytes:
    return json.dumps(data, sort_keys=True, separators=(",", ":")).encode()
