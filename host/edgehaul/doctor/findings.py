"""What the doctor found, step by step."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from edgehaul_core.errors import EdgehaulError

STEPS = (
    *("ssh", "port", "certificate", "agent", "clock", "versions", "disk"),
    *("driver", "libraries", "permissions", "inference", "health"),
)
CONTRACT_STEPS = (
    *("push", "answers", "callers", "bad input", "wrong release", "rollback", "reload", "profile"),
    *("float16", "fast math", "int8", "batching", "removal"),
)


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    BROKEN = "broken"


@dataclass(frozen=True)
class Finding:
    step: str
    verdict: Verdict
    detail: str
    cure: str | None = None

    @classmethod
    def of(cls, step: str, error: EdgehaulError, verdict: Verdict = Verdict.BROKEN) -> Finding:
        return cls(step, verdict, error.message, error.hint or "`deploy logs` may say more.")


@dataclass(frozen=True)
class Diagnosis:
    """`steps` are in order from the host to the accelerator. `unreachable` means that nothing responded at all.

    `report` is a row for the support table, in Markdown, if the back end's contract was tried.
    """

    device: str
    backend: str
    steps: tuple[Finding, ...]
    unreachable: bool = False
    report: str | None = None

    @property
    def first_broken(self) -> Finding | None:
        return next((step for step in self.steps if step.verdict is Verdict.BROKEN), None)
