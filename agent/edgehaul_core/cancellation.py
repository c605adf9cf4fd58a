"""How long work learns that nobody waits for it any more."""

from collections.abc import Callable

KeepGoing = Callable[[], bool]
"""Asked now and then during long work, which ends when it returns false."""


def always() -> bool:
    return True
