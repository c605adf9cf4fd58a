"""The requests that ended their workers, which must fail rather than be sent again."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from edgehaul_core.errors import EdgehaulError, error_from_data, error_to_data

_KEPT = 1024


class LostRequests:
    """A request is known by the id of the channel on which it was lost."""

    def __init__(self) -> None:
        self._causes: deque[tuple[int, dict[str, str]]] = deque(maxlen=_KEPT)

    def blame(self, channel: int, cause: EdgehaulError) -> None:
        self._causes.append((channel, error_to_data(cause)))

    def require_blameless(self, channels: Iterable[int]) -> None:
        for channel in channels:
            if cause := dict(self._causes.copy()).get(channel):
                raise error_from_data(cause)
