"""The edition: the content of a tag, all of which is covered by the signature."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Optional

from edgehaul_core.errors import UsageError
from edgehaul_core.live import SwitchPolicy
from edgehaul_core.manifest import File, Manifest


@dataclass(frozen=True)
class Variant:
    """A release for one target. `machine` and `soc` are set where it suits only that architecture or chip."""

    target: str
    manifest: Manifest
    machine: Optional[str] = None
    soc: Optional[str] = None


@dataclass(frozen=True)
class Publication:
    """The result of one `publish`, with its variants in order of preference. `number` is that of its first edition."""

    number: int
    published_by: str
    variants: tuple[Variant, ...]
    policy: Optional[SwitchPolicy] = None


@dataclass(frozen=True)
class Edition:
    """`latest` is for `percent` of the followers, and `stable`, if there is one, for the others.

    `number` grows with every change to the tag, so a device can recognize an earlier edition as a replay.
    """

    name: str
    number: int
    latest: Publication
    percent: int = 100
    stable: Optional[Publication] = None

    def __post_init__(self) -> None:
        if not 0 <= self.percent <= 100:
            raise UsageError(f"--percent must be from 0 to 100, not {self.percent}")
        if not self.latest.variants or any(variant.manifest.name != self.name for variant in self._variants):
            raise UsageError(f"an edition of {self.name!r} must hold releases, and only of that model")

    @property
    def files(self) -> tuple[File, ...]:
        """The files of all variants, once for each digest."""
        return tuple({file.digest: file for variant in self._variants for file in variant.manifest.files}.values())

    def publication_for(self, device_id: str) -> Optional[Publication]:
        """Choose by the device's fixed bucket from 0 to 99, so that raising the percentage only ever adds devices."""
        place = int(hashlib.sha256(f"{self.name}\0{device_id}".encode()).hexdigest(), 16) % 100
        return self.latest if place < self.percent else self.stable

    @property
    def _variants(self) -> tuple[Variant, ...]:
        return (*self.latest.variants, *(self.stable.variants if self.stable else ()))
