"""Claims, which give one rollout the exclusive right to change a model."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from edgehaul_core.errors import ConflictError, UsageError

_MAX_TEXT = 200


@dataclass(frozen=True, eq=False)
class Claim:
    model: str
    rollout: str
    holder: str


class Claims:
    """The current claims, kept only in memory.

    A claim ends with the RPC that made it, so a host that disappears does not block the others.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._claims: dict[str, Claim] = {}

    def take(self, model: str, rollout: str, holder: str) -> Claim:
        """Claim the model for `rollout`, or raise ConflictError if another rollout has claimed it.

        A rollout may replace its own claim, because its earlier connection may have died unnoticed.
        """
        if not 0 < len(rollout) <= _MAX_TEXT:
            raise UsageError(f"a claim needs a rollout's id of up to {_MAX_TEXT} characters")
        with self._lock:
            if model in self._claims:
                self.require(model, rollout)
            claim = self._claims[model] = Claim(model, rollout, holder[:_MAX_TEXT])
            return claim

    def drop(self, claim: Claim) -> None:
        with self._lock:
            if self._claims.get(claim.model) is claim:
                del self._claims[claim.model]

    def __contains__(self, model: str) -> bool:
        return model in self._claims

    def require(self, model: str, rollout: str) -> None:
        """Raise ConflictError unless `rollout` may change the model. `rollout` is empty outside a rollout."""
        claim = self._claims.get(model)
        if claim and claim.rollout != rollout:
            raise ConflictError(
                f"{model!r} is being rolled out by {claim.holder} (rollout {claim.rollout})",
                hint="Wait for that to end, or interrupt it, which frees the device.",
            )
        if rollout and not claim:
            raise ConflictError(f"rollout {rollout} has lost its claim on {model!r}", hint="Run it again.")
