"""Finding the distributions that add back ends. The imports and the scan are slow, so this is loaded only on need."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

GROUP = "edgehaul.backends"


@dataclass(frozen=True)
class Plugin:
    distribution: metadata.Distribution
    entry_point: metadata.EntryPoint

    @property
    def distribution_name(self) -> str:
        return re.sub(r"[-_.]+", "-", self.distribution.metadata["Name"]).lower()


def find_plugins() -> dict[str, list[Plugin]]:
    """The plug-ins that claim each back end's name. None of them is imported."""
    found: dict[str, dict[str, Plugin]] = {}
    for distribution in metadata.distributions():
        with suppress(OSError, ValueError, TypeError, KeyError):  # Any package's metadata may be malformed.
            for entry_point in distribution.entry_points:
                if entry_point.group == GROUP:
                    plugin = Plugin(distribution, entry_point)
                    # Of two copies of one distribution, Python imports the first on its path.
                    owner = plugin.distribution_name
                    found.setdefault(entry_point.name, {}).setdefault(owner, plugin)
    return {name: list(found[name].values()) for name in sorted(found)}
