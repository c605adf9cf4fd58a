"""Moving a tag: what it holds now, and the edition that comes next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.registry.edition_log import EditionLog
from edgehaul.registry.upload import upload
from edgehaul.state.home import Home
from edgehaul_core.errors import (
    AccessDeniedError,
    ConflictError,
    EdgehaulError,
    NotFoundError,
    SignatureError,
    UnsupportedModelError,
    UsageError,
    VersionMismatchError,
)
from edgehaul_core.manifest import File
from edgehaul_core.pki import keys
from edgehaul_core.registry.artifact import UntrustedKeyError, read_edition, write_edition, write_probe
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.edition import Edition, Publication, Variant
from edgehaul_core.registry.upload import Uploader


@dataclass(frozen=True)
class PublishedVariant:
    """`checked` says that its check can pass on a device. `sample_kind` is "real" or "generated"."""

    target: str
    backend: str
    machine: str | None
    soc: str | None
    size_bytes: int
    checked: bool
    sample_kind: str | None

    @classmethod
    def of(cls, variant: Variant) -> PublishedVariant:
        manifest = variant.manifest
        size_bytes = sum(file.size_bytes for file in manifest.files)
        check = manifest.check
        return cls(
            variant.target,
            manifest.backend,
            variant.machine,
            variant.soc,
            size_bytes,
            check.can_pass,
            check.sample_kind,
        )


@dataclass(frozen=True)
class Published:
    """What a tag holds after `publish` or `promote`.

    `digest` is the SHA-256 of the file that was published, and `stable_digest` that of the file which the followers
    beyond `percent` run. `fingerprint` is that of the signing key. The byte counts are of the release's files; the
    edition, which is new each time, is counted apart.
    """

    address: str
    model: str
    digest: str
    edition: int
    percent: int
    stable_digest: str | None
    variants: tuple[PublishedVariant, ...]
    manifest_digest: str
    fingerprint: str
    uploaded_bytes: int
    skipped_bytes: int
    edition_bytes: int
    warnings: tuple[str, ...]


def require_percent(percent: int) -> None:
    if type(percent) is not int or not 0 <= percent <= 100:
        raise UsageError(f"--percent must be a whole number from 0 to 100, not {percent}")


class Tag:
    """It signs with `private_key`, and trusts that and the `other_keys`."""

    def __init__(
        self,
        repository: Repository,
        home: Home,
        private_key: str,
        other_keys: Sequence[str] = (),
    ) -> None:
        self.repository = repository
        self.numbers = EditionLog(home, repository.address)
        self._home = home
        self._private_key = private_key
        self._trusted = [keys.public_key_of(private_key), *other_keys]
        self._warnings: list[str] = []
        self._uploaded_bytes = self._skipped_bytes = 0

    def verified(self) -> Edition:
        return self._fresh(require_edition(self.repository, self._trusted))

    def require_writable(self, name: str, percent: int) -> None:
        """Raise now what this host or the registry would refuse after the upload. The tag is not written.

        So an immutable tag shows only at the end. Rewriting its manifest to find out could undo another host's publish.
        """
        self.repository.ask_to_push()
        try:
            self.predecessor(name, percent)
        except AccessDeniedError:
            # A denial may mean a missing repository, or a login that may not read it. The probe creates a missing
            # one, so a second denial is final, and no denial is ever taken for an empty tag.
            write_probe(self.repository)
            self.repository.ask_to_push()
            self.predecessor(name, percent)
        else:
            write_probe(self.repository)

    def predecessor(self, name: str, percent: int) -> Edition | None:
        """The tag's edition, if it can be believed. Raises if `name` may not go here."""
        address = self.repository.address
        try:
            found = read_edition(self.repository, self._trusted)
            held = self._fresh(found[1]) if found else None
        except (SignatureError, NotFoundError, UnsupportedModelError, VersionMismatchError) as error:
            self._require_replaceable(error, percent)
            self._warnings.append(f"what the tag held is replaced: {error.message}")
            return None
        if held and held.name != name:
            raise ConflictError(
                f"{address} holds the model {held.name!r}, and its followers would not take {name!r}",
                hint="Publish it with that --name, or use another tag.",
            )
        return held

    def _fresh(self, edition: Edition) -> Edition:
        if edition.number < (placed := self.numbers.placed()):
            raise SignatureError(
                f"{self.repository.address} holds edition {edition.number}, a replay: "
                f"this host has put edition {placed} there",
                hint="Publish the model that all followers should run.",
            )
        return edition

    def _require_replaceable(self, error: EdgehaulError, percent: int) -> None:
        stranger = isinstance(error, UntrustedKeyError)
        if percent < 100:
            cures = (
                ", give the --signing-key that signed it, or first sign it anew with `deploy promote --key THEIRS.pem`"
            )
            raise SignatureError(
                f"the other followers' release cannot be carried over: {error.message}",
                hint=f"Leave out --percent{cures * stranger}.",
            ) from error
        if stranger:
            # Refusing would let whoever can write to the registry lock the publisher out.
            self._warnings.append(
                "another key had signed this tag, and followers that trust only that one will refuse this release; "
                "if they are yours, publish again with that --signing-key"
            )

    def upload(
        self, files: Iterable[File], at_hand: Callable[[File], AbstractContextManager[Path]], on_progress: OnProgress
    ) -> None:
        """Only the files that the repository lacks are asked of `at_hand`."""
        on_progress(Progress("asking what the registry lacks"))
        distinct = {file.digest: file for file in files}.values()
        lacking = [file for file in distinct if not self.repository.has_blob(file.digest)]
        total_bytes = sum(file.size_bytes for file in lacking)
        self._skipped_bytes = sum(file.size_bytes for file in distinct) - total_bytes

        def tell(sent_bytes: int) -> None:
            on_progress(Progress("uploading", self._uploaded_bytes + sent_bytes, total_bytes))

        uploader = Uploader(self.repository)
        for file in lacking:
            with at_hand(file) as path:
                upload(uploader, self._home, file.digest, path, tell, on_progress)
            self._uploaded_bytes += file.size_bytes

    def move_to(self, edition: Edition, warnings: Iterable[str] = ()) -> Published:
        manifest_digest, edition_bytes = write_edition(self.repository, edition, self._private_key)
        self.numbers.place(edition.number)
        if edition.percent < 100 and edition.stable is None:
            alone = f"the tag has no earlier release, so {100 - edition.percent}% of its followers are offered nothing"
            warnings = (*warnings, alone)
        return Published(
            address=str(self.repository.address),
            model=edition.name,
            digest=_source_digest(edition.latest),
            edition=edition.number,
            percent=edition.percent,
            stable_digest=_source_digest(edition.stable) if edition.stable else None,
            variants=tuple(map(PublishedVariant.of, edition.latest.variants)),
            manifest_digest=manifest_digest,
            fingerprint=keys.fingerprint(self._trusted[0]),
            uploaded_bytes=self._uploaded_bytes,
            skipped_bytes=self._skipped_bytes,
            edition_bytes=edition_bytes,
            warnings=tuple(dict.fromkeys((*self._warnings, *warnings))),
        )


def stable_after(held: Edition | None, percent: int) -> Publication | None:
    """What stays for the other followers when a release for `percent` of them replaces `held`."""
    if held is None or percent == 100:
        return None
    return held.latest if held.percent == 100 else held.stable


def require_edition(repository: Repository, public_keys: Sequence[str]) -> Edition:
    if found := read_edition(repository, public_keys):
        return found[1]
    raise NotFoundError(f"nothing is published at {repository.address}", hint="Check the repository and the tag.")


def _source_digest(publication: Publication) -> str:
    return publication.variants[0].manifest.source.digest
