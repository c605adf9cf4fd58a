"""Which publications came before a change by hand. The device's clock is the last thing to be asked."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Optional

from edgehaul_core.errors import EdgehaulError
from edgehaul_core.registry.address import OciReference
from edgehaul_core.registry.subscription import Subscription

LOOK_PATIENCE_S = 2.0
_DATE_ACCURACY_S = 2.0


def edition_now(subscription: Subscription) -> Optional[int]:
    """The number of the tag's edition, 0 for an empty tag, or None if that is not to be had at once.

    The subscription's own thread may be stuck in a download, so another one looks.
    """
    seen: list[int] = []

    def look() -> None:
        with suppress(EdgehaulError, ImportError):
            from edgehaul_core.registry.artifact import read_edition
            from edgehaul_core.registry.client import Repository

            with Repository(OciReference.parse(subscription.address), subscription.login) as repository:
                found = read_edition(repository, subscription.keys)
            seen.append(found[1].number if found else 0)

    (thread := threading.Thread(target=look, name="follower", daemon=True)).start()
    thread.join(LOOK_PATIENCE_S)
    return seen[0] if seen else None


def number_at(age_s: float, registry_lead_s: float) -> int:
    """What a publication made `age_s` ago would be numbered: by the registry's clock, unless this one agrees."""
    lead_s = registry_lead_s if abs(registry_lead_s) > _DATE_ACCURACY_S else 0.0
    return int((time.time() + lead_s - max(age_s, 0.0)) * 1000)
