"""What a tag holds after `publish` or `promote`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from edgehaul.cli import terminal
from edgehaul_core.files import format_size

if TYPE_CHECKING:
    from edgehaul.registry.tags import Published


def show_published(result: Published, as_json: bool) -> None:
    if as_json:
        terminal.print_json(asdict(result))
    else:
        _show(result)
    for warning in result.warnings:
        terminal.warn(warning)


def _show(result: Published) -> None:
    share = "all followers" if result.percent == 100 else f"{result.percent}% of the followers"
    terminal.say(f"{result.address}: {result.model} ({result.digest[:12]}) is published for {share}", "bold")
    if result.stable_digest:
        terminal.say(f"  the others run {result.stable_digest[:12]}; `deploy promote` widens the share")
    for variant in result.variants:
        chip = f" on {variant.soc}" if variant.soc else ""
        check = "each device checks it" if variant.checked else "unchecked"
        terminal.say(f"  {variant.target}{chip}: {format_size(variant.size_bytes)}, {check}")
    if result.uploaded_bytes or result.skipped_bytes:
        uploaded, skipped = format_size(result.uploaded_bytes), format_size(result.skipped_bytes)
        terminal.say(f"  uploaded {uploaded}, and skipped {skipped} that the registry had")
    terminal.say(f"  edition {result.edition}, signed with the key {result.fingerprint}")
