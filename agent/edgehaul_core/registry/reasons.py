"""A registry's own explanation of an error, as text that is safe to show."""

from __future__ import annotations

import json
from typing import Any

import requests

from edgehaul_core.text import decode, printable

MAX_REASON_CHARACTERS = 500
_MAX_ERRORS = 3


def codes_of(response: requests.Response) -> set[str]:
    """The OCI error codes in a body that has been read."""
    return {str(error.get("code")) for error in _errors(response)}


def reason_of(response: requests.Response) -> str:
    """The code, message and detail of each error, in parentheses after a space; empty if the body explains nothing."""
    reasons = [
        ": ".join(_text(error[key]) for key in ("code", "message", "detail", "details") if error.get(key))
        for error in _errors(response)
    ]
    text = "; ".join(filter(None, reasons))
    if not text and response.headers.get("Content-Type", "").startswith("text/plain"):
        text = decode(response.content)
    # A proxy's error may quote the request.
    if credential := response.request.headers.get("Authorization", "").partition(" ")[2]:
        text = text.replace(credential, "...")
    text = printable(" ".join(text.split())[: MAX_REASON_CHARACTERS + 1])
    if len(text) > MAX_REASON_CHARACTERS:
        text = f"{text[:MAX_REASON_CHARACTERS]}..."
    return f" ({text})" if text else ""


def _errors(response: requests.Response) -> list[dict[str, Any]]:
    """Token services, such as Docker Hub's, answer with one error in place of a list."""
    try:
        body = json.loads(response.content)
        return [error for error in (body.get("errors") or [body])[:_MAX_ERRORS] if isinstance(error, dict)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value)
    except RecursionError:
        return "..."
