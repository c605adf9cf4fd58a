"""What host and agent tell each other about live traffic. `protos/agent.proto` documents each field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.options import LIVE_TRAFFIC

DEFAULT_RECENT_REQUESTS = 8
MAX_RECENT_REQUESTS = 64
DEFAULT_PROBATION_S = 300.0
MAX_CAPTURED = 10_000


@dataclass(frozen=True)
class SwitchPolicy:
    """How live traffic judges a new release. `soaked` keeps its probation going while a rollout claims the model."""

    allow_breaking: bool = LIVE_TRAFFIC.switch("Switch although the new release fails requests that are answered now.")
    shadow_s: Optional[float] = LIVE_TRAFFIC.option(
        "Before the switch, run the new release on copies of live requests for this long.", "SECONDS"
    )
    min_agreement: Optional[float] = LIVE_TRAFFIC.option(
        "Refuse a release that agrees with the serving one on a smaller share of those, from 0 to 1.", "X"
    )
    probation_s: Optional[float] = LIVE_TRAFFIC.option(
        f"For this long after the switch, the device rolls back a failing release; {DEFAULT_PROBATION_S:g} by default, "
        "0 for never.",
        "SECONDS",
    )
    soaked: bool = False

    @property
    def if_set(self) -> Optional[SwitchPolicy]:
        """None for the defaults, which older agents and followers would not understand."""
        return None if self == SwitchPolicy() else self

    def __post_init__(self) -> None:
        for flag, seconds in (("--shadow", self.shadow_s), ("--probation", self.probation_s)):
            if seconds is not None and not 0 <= seconds <= MAX_TIMEOUT_S:
                raise UsageError(f"{flag} must be from 0 to {MAX_TIMEOUT_S:g} s, not {seconds:g}")
        if self.min_agreement is None:
            return
        if not 0 <= self.min_agreement <= 1:
            raise UsageError(f"--min-agreement must be from 0 to 1, not {self.min_agreement:g}", hint="95% is 0.95.")
        if not self.shadow_s:
            raise UsageError("--min-agreement needs --shadow", hint="Say for how many seconds to compare.")


@dataclass(frozen=True)
class TrafficComparison:
    """How a new release answered live requests, beside the release that served them."""

    requests: int
    failures: int = 0
    failure: str = ""
    agreement: Optional[float] = None
    p50_ms: Optional[float] = None
    previous_p50_ms: Optional[float] = None

    def __str__(self) -> str:
        if not self.requests:
            return "no live request came"
        parts = [f"{self.requests} live request{'s' * (self.requests != 1)}", f"{self.failures or 'none'} failed"]
        if self.agreement is not None:
            parts.append(f"{int(self.agreement * 1000) / 10:g}% of the answers agree with the earlier release's")
        if self.p50_ms is not None and self.previous_p50_ms is not None:
            parts.append(f"median {self.p50_ms:.3g} ms against {self.previous_p50_ms:.3g} ms")
        return ", ".join(parts)


@dataclass(frozen=True)
class Probation:
    """The terms under which a release serves, until its probation has ended."""

    earlier_version: int
    duration_s: float
    allow_breaking: bool = False
    soaked: bool = False


@dataclass(frozen=True)
class ProbationStatus:
    earlier_version: int
    left_s: float
    failures: int = 0
    unjudged: int = 0


@dataclass(frozen=True)
class AutomaticRollback:
    """A device's own return from a release that failed its probation."""

    from_version: int
    to_version: int
    identity: str
    reason: str
    unix_s: float

    def __str__(self) -> str:
        return f"the device rolled back from version {self.from_version} to {self.to_version}: {self.reason}"


@dataclass(frozen=True)
class RequestError:
    text: str
    age_s: float
