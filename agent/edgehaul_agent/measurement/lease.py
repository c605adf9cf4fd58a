"""The lease, which allows one measurement at a time, first come, first served."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass, field

from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import BusyError, ConflictError
from edgehaul_core.measurement import LeaseState

MAX_WAITING = 16
_POLL_S = 0.1


@dataclass(eq=False)
class _Claim:
    holder: str
    purpose: str
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    granted_at: float = field(default_factory=time.monotonic)


class Lease:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._claims: list[_Claim] = []

    def hold(self, holder: str, purpose: str, keep_going: KeepGoing) -> Generator[LeaseState, None, None]:
        """Yield each change of the queue while waiting, then the token. The lease lasts while `keep_going` is true."""
        claim, told = _Claim(holder[:200], purpose[:200]), None
        with self._changed:
            if len(self._claims) > MAX_WAITING:
                raise BusyError(f"{MAX_WAITING} measurements are waiting for the device already", hint="Try later.")
            self._claims.append(claim)
        try:
            while keep_going():
                with self._changed:
                    if told == self._place_of(claim):
                        self._changed.wait(_POLL_S)
                        continue
                    first, ahead = told = self._place_of(claim)
                if first is claim:
                    claim.granted_at = time.monotonic()
                    yield LeaseState(claim.token, claim.holder, claim.purpose)
                else:
                    yield LeaseState(None, first.holder, first.purpose, time.monotonic() - first.granted_at, ahead - 1)
        finally:
            with self._changed:
                self._claims.remove(claim)
                self._changed.notify_all()

    def under(self, token: str, keep_going: KeepGoing) -> KeepGoing:
        """Extend `keep_going` to return false once the lease ends. Raises ConflictError if it has ended already."""

        def held() -> bool:
            return any(claim.token == token for claim in self._claims[:1])

        if not held():
            raise ConflictError("the lease on the device has ended", hint="Start the measurement again.")
        return lambda: keep_going() and held()

    def _place_of(self, claim: _Claim) -> tuple[_Claim, int]:
        return self._claims[0], self._claims.index(claim)
