"""JSON that carries its own checksum, for the files that `Twins` keeps."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def sealed(state: dict[str, Any]) -> str:
    return json.dumps({**state, "seal": _seal(state)}, indent=1)


def is_sealed(content: bytes) -> bool:
    try:
        state = json.loads(content)
    except ValueError:
        return False
    return isinstance(state, dict) and state.pop("seal", None) == _seal(state)


def _seal(state: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
