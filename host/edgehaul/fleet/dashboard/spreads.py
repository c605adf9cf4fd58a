"""Compares the builds of each model across devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgehaul.fleet.dashboard.overview import Row, in_natural_order, in_order
from edgehaul_core.messages import ModelStatus

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    """One device's release of a model. It `differs` if its build is not the one that most devices run.

    `drifted` is the documented JSON key for that, and has nothing to do with input drift.
    """

    device: str
    groups: tuple[str, ...]
    device_state: str
    stale: bool
    age_s: float | None
    drifted: bool
    model: ModelStatus

    @property
    def differs(self) -> bool:
        return self.drifted


@dataclass(frozen=True)
class BuildUse:
    """One build, and how many devices run it. Prometheus and older agents report no `identity` and no `file`."""

    digest: str
    identity: str | None
    file: str | None
    backend: str
    settings: tuple[str, ...]
    devices: int
    differs: bool
    last_pushed_unix_s: float | None


@dataclass(frozen=True)
class Spread:
    """The devices that have a model, and its `builds`, most common first.

    `files` counts devices by digest, most common first. `usual` is the most common digest, or None on a tie. Each
    device numbers its own versions, so those cannot be compared across devices.
    """

    name: str
    usual: str | None
    files: dict[str, int]
    builds: tuple[BuildUse, ...]
    placements: tuple[Placement, ...]


def spreads_of(rows: Sequence[Row]) -> dict[str, Spread]:
    """Return each model's spread, by name. Within a spread, the devices that differ come first."""
    found: dict[str, list[tuple[Row, ModelStatus]]] = {}
    for row in in_order(rows, "name"):
        for model in row.models:
            found.setdefault(model.name, []).append((row, model))
    return {name: _spread(name, found[name]) for name in sorted(found, key=in_natural_order)}


def differing_models(rows: Sequence[Row]) -> dict[str, set[str]]:
    """Return, for each device that differs from the rest, the models in which it does."""
    found: dict[str, set[str]] = {}
    for spread in spreads_of(rows).values():
        for one in spread.placements:
            if one.differs:
                found.setdefault(one.device, set()).add(spread.name)
    return found


def _spread(name: str, found: Sequence[tuple[Row, ModelStatus]]) -> Spread:
    models = [model for _, model in found]
    known = Counter((model.digest, model.build.identity) for model in models if model.build)
    commonest = dict(key for key, _ in reversed(known.most_common()))

    def key_of(model: ModelStatus) -> tuple[str, str | None]:
        """An unknown build is no evidence of a difference, so it counts as the commonest build of its file."""
        return model.digest, model.build.identity if model.build else commonest.get(model.digest)

    usual, files = _most_common(Counter(map(key_of, models))), Counter(model.digest for model in models)
    alike: dict[tuple[str, str | None], list[ModelStatus]] = {}
    for model in models:
        alike.setdefault((model.digest, model.build.identity if model.build else None), []).append(model)
    builds = (_use_of(same, key_of(same[0]) != usual) for same in sorted(alike.values(), key=len, reverse=True))
    placements = (
        Placement(row.name, row.groups, row.state, row.stale, row.age_s, key_of(model) != usual, model)
        for row, model in found
    )
    differing_first = tuple(sorted(placements, key=lambda one: not one.differs))
    return Spread(name, _most_common(files), dict(files.most_common()), tuple(builds), differing_first)


def _use_of(models: Sequence[ModelStatus], differs: bool) -> BuildUse:
    build = models[0].build
    return BuildUse(
        digest=models[0].digest,
        identity=build.identity if build else None,
        file=build.file if build else None,
        backend=", ".join(sorted({model.backend for model in models})),
        settings=build.settings if build else (),
        devices=len(models),
        differs=differs,
        last_pushed_unix_s=max((one.pushed_unix_s for one in models if one.pushed_unix_s is not None), default=None),
    )


def _most_common(counts: Counter[T]) -> T | None:
    """Return None on a tie."""
    (first, most), *others = counts.most_common(2)
    return None if others and others[0][1] == most else first
