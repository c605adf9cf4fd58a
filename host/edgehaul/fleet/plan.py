"""How a device differs from the fleet file. Nothing here changes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgehaul.deploy.push import current_release, is_same
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.messages import LOADING, SERVING, ModelStatus

ADD, UPDATE, LOAD, UNCHANGED, PENDING = "add", "update", "load", "unchanged", "pending"
FINISH = "finish"
"""The device serves the release, from a rollout that has not ended."""
REMOVE, UNLISTED = "remove", "unlisted"
"""For a model that the file does not give the device, with and without pruning."""
PUSHES = (ADD, UPDATE, LOAD, FINISH)


@dataclass(frozen=True)
class Change:
    """One model on one device. `digest` is that of the listed `file`, and `previous_digest` what the device had.

    `version` is set where the device serves the listed release, and `applied` where this run did the `action`.
    """

    name: str
    action: str
    file: str | None = None
    digest: str | None = None
    previous_version: int | None = None
    previous_digest: str | None = None
    version: int | None = None
    applied: bool = False
    rollout: str | None = None


@dataclass(frozen=True)
class DevicePlan:
    models: tuple[Change, ...]
    warnings: tuple[str, ...] = ()


def plan_for(context: DeviceContext, providers: Sequence[ReleaseProvider], prune: bool) -> list[Change]:
    """The listed models in their order, and then the device's others."""
    present = {model.name: model for model in context.client.models()}
    changes = []
    for provider in providers:
        old = present.pop(provider.name, None)
        changes.append(change_to(provider, _action(context, provider, old), old))
    others = REMOVE if prune else UNLISTED
    return changes + [
        Change(m.name, others, previous_version=m.version, previous_digest=m.digest) for m in present.values()
    ]


def change_to(provider: ReleaseProvider, action: str, old: ModelStatus | None = None) -> Change:
    source = provider.source_file()
    if old is None:
        return Change(provider.name, action, source.path, source.digest)
    version = old.version if action == UNCHANGED else None
    return Change(provider.name, action, source.path, source.digest, old.version, old.digest, version)


def _action(context: DeviceContext, provider: ReleaseProvider, old: ModelStatus | None) -> str:
    if old is None:
        return ADD
    if old.state in (SERVING, LOADING):
        return UNCHANGED if current_release(context, provider) else UPDATE
    return LOAD if is_same(context, provider, context.client.history(provider.name).active) else UPDATE
