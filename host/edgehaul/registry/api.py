"""Publishing and promoting from Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress, silent
from edgehaul.registry import signing
from edgehaul.registry.docker_credentials import login_for
from edgehaul.registry.download import download
from edgehaul.registry.tags import Published, Tag, require_percent, stable_after
from edgehaul.registry.variants import build_variants
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import this_user
from edgehaul.release.keyword_types import ReleaseKeywords
from edgehaul.release.keywords import from_keywords
from edgehaul.release.options import PushOptions, RegistryAccess
from edgehaul.state.home import Home
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import File
from edgehaul_core.registry.address import OciReference, is_address
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.edition import Edition, Publication


def publish(
    model: StrPath,
    address: str,
    *,
    percent: int = 100,
    signing_key: StrPath | None = None,
    plain_http: bool = False,
    registry_ca: StrPath | None = None,
    on_progress: OnProgress = silent,
    **keywords: Unpack[ReleaseKeywords],
) -> Published:
    """Make a signed release of `model` for each target, and move the tag to them; or raise with the tag unmoved.

    `percent` of the tag's followers take it, and the others stay with what all had before. `signing_key` is a PEM
    file to use in place of this host's key, and `registry_ca` one that vouches for the registry.
    """
    registry = RegistryAccess(plain_http=plain_http, registry_ca=registry_ca)
    options = replace(from_keywords(keywords, ReleaseKeywords), registry=registry)
    return publish_with(model, address, options, percent, signing_key, on_progress)


def publish_with(
    model: StrPath,
    address: str,
    options: PushOptions,
    percent: int,
    signing_key: StrPath | None,
    on_progress: OnProgress,
) -> Published:
    place, home, access = OciReference.parse(address), Home.from_environment(), options.registry
    require_percent(percent)
    with (
        ReleaseBuilder(model, options, home) as builder,
        Repository(place, login_for(place, plain_http=access.plain_http, registry_ca=access.registry_ca)) as repository,
    ):
        builder.source.model()
        tag = Tag(repository, home, signing.signing_key(home, signing_key))
        tag.require_writable(builder.name, percent)
        variants, bundles = zip(*build_variants(builder, on_progress), strict=True)
        paths = {file: path for bundle in bundles for file, path in bundle.files.items()}
        tag.upload(paths, lambda file: nullcontext(paths[file]), on_progress)
        held = tag.predecessor(builder.name, percent)
        number, stable = tag.numbers.reserve(held.number if held else 0), stable_after(held, percent)
        publication = Publication(number, this_user(), variants, options.switch.if_set)
        edition = Edition(builder.name, number, publication, percent, stable)
        # A target's second variant is its fallback from int8, whose warning is for the devices that come to need it.
        targets = [variant.target for variant in variants]
        return tag.move_to(edition, (text for name in targets for text in _warnings(bundles[targets.index(name)])))


def promote(
    address: str,
    *,
    percent: int = 100,
    to: str | None = None,
    keys: Sequence[StrPath] = (),
    signing_key: StrPath | None = None,
    plain_http: bool = False,
    registry_ca: StrPath | None = None,
    on_progress: OnProgress = silent,
) -> Published:
    """Give the tag's latest publication to `percent` of its followers, or of those of `to`, a tag or an address.

    It is signed anew, but only if the signing key or one of the public `keys` has signed it before, and it is
    no replay.
    """
    source, home = OciReference.parse(address), Home.from_environment()
    destination = source if to is None else _destination(source, to)
    require_percent(percent)
    private_key, trusted = signing.signing_key(home, signing_key), signing.read_public_keys(keys)

    @contextmanager
    def tag_at(place: OciReference) -> Iterator[Tag]:
        with Repository(place, login_for(place, plain_http=plain_http, registry_ca=registry_ca)) as repository:
            yield Tag(repository, home, private_key, trusted)

    with tag_at(source) as tag:
        edition = tag.verified()
        if destination == source:
            return tag.move_to(_restaged(edition, percent, tag))
        with tag_at(destination) as other:
            return _copy(edition, tag.repository, other, percent, on_progress)


def public_key(signing_key: StrPath | None = None) -> str:
    """The PEM with which devices verify this host's releases, or those of `signing_key`."""
    return signing.public_key(Home.from_environment(), signing_key)


def _destination(source: OciReference, to: str) -> OciReference:
    return OciReference.parse(to if is_address(to) or "/" in to else str(replace(source, tag=to.strip())))


def _restaged(edition: Edition, percent: int, tag: Tag) -> Edition:
    if edition.percent == 100 and percent < 100:
        raise UsageError(
            f"all followers of {tag.repository.address} have its latest release, so there is no stage to narrow",
            hint="To roll back, publish the earlier model again.",
        )
    stable = edition.stable if percent < 100 else None
    return replace(edition, number=tag.numbers.reserve(edition.number), percent=percent, stable=stable)


def _copy(edition: Edition, source: Repository, tag: Tag, percent: int, on_progress: OnProgress) -> Published:
    @contextmanager
    def fetched(file: File) -> Iterator[Path]:
        with scratch_folder() as folder:
            path = folder / "blob"
            download(source, file, path, lambda done: on_progress(Progress("downloading", done, file.size_bytes)))
            yield path

    tag.require_writable(edition.name, percent)
    tag.upload(replace(edition, stable=None).files, fetched, on_progress)
    held = tag.predecessor(edition.name, percent)
    number = tag.numbers.reserve(max(edition.number, held.number if held else 0))
    # A new number would end the holds of changes by hand.
    same = held and held.latest.variants == edition.latest.variants
    latest = held.latest if held and same else replace(edition.latest, number=number)
    called_off = [f"no follower of {source.address} runs this release: its share there is 0%"] * (edition.percent == 0)
    return tag.move_to(Edition(edition.name, number, latest, percent, stable_after(held, percent)), called_off)


def _warnings(bundle: ReleaseBundle) -> Iterator[str]:
    check = bundle.manifest.check
    yield from bundle.warnings
    yield from (bundle.manifest.compiled or {}).get("warnings", ())
    if check.waived:
        yield "with --no-check, followers serve it unchecked, even in place of a checked release"
    elif not check.can_pass:
        yield (
            "the check will be skipped, so a follower will not replace a checked release with this one: "
            + check.skip_reason
        )
