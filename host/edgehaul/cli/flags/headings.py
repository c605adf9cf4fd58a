"""Lists the flags of `push`, `publish` and `compile` under headings in `--help`."""

from __future__ import annotations

from typing import Any

from edgehaul_core.options import COMPILATION, DEVICES, GENERAL, HEADINGS, MODEL, REGISTRY, ROLLOUT

# The flags that these commands define themselves. A declared option brings its heading as `rich_help_panel`.
_OWN_FLAGS = {
    DEVICES: "--device --group --all --exclude",
    MODEL: "--output",
    COMPILATION: "--record-tailoring-info",
    ROLLOUT: "--percent",
    REGISTRY: "--signing-key --plain-http --registry-ca",
}


def format_by_heading(command: Any, ctx: Any, formatter: Any) -> None:
    """Write the command's arguments, then its flags in one section for each heading that has any."""
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], **{heading.title: [] for heading in HEADINGS}}
    for parameter in command.get_params(ctx):
        if row := parameter.get_help_record(ctx):
            own = next((each for each, flags in _OWN_FLAGS.items() if parameter.opts[0] in flags.split()), GENERAL)
            title = getattr(parameter, "rich_help_panel", None) or own.title
            sections["Arguments" if parameter.param_type_name == "argument" else title].append(row)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
