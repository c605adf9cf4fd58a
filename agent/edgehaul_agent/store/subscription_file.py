"""The file that holds a device's subscriptions. The agent looks for it without importing the follower."""

from __future__ import annotations

from pathlib import Path

SUBSCRIPTION_FILE_NAME = "following.json"


def has_subscription_file(store: Path) -> bool:
    return any((store / name).exists() for name in (SUBSCRIPTION_FILE_NAME, f"{SUBSCRIPTION_FILE_NAME}.copy"))
