"""Works out which publications are older than a manual change. The device's clock is used only as a last resort."""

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
    """Return the tag's edition number, 0 for an empty tag, or None if it cannot be read quickly.

    The tag is read in a new thread, because the subscription's own thread may be stuck in a download.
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
    """Return the number that a publication made `age_s` ago would have.

    The registry's clock is used, unless the device's agrees with it to within the accuracy of an HTTP date.
    """
    lead_s = registry_lead_s if abs(registry_lead_s) > _DATE_ACCURACY_S else 0.0
    return int((time.time() + lead_s - max(age_s, 0.0)) * 1000)
