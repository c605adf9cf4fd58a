"""`profile` and `sessions`."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from edgehaul.cli import candidates, terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.index import Group
from edgehaul.cli.reporting import FAILED, Selection, report, verdict_of
from edgehaul.cli.views import sessions as views
from edgehaul.common.parallel import Outcome
from edgehaul.common.paths import require_output_file
from edgehaul.common.progress import OnProgress
from edgehaul.compiler.options import parse_shapes
from edgehaul.device import Device
from edgehaul.performance.profiling.comparison import compare
from edgehaul.performance.profiling.export.documents import comparison_json, listing_json, session_json
from edgehaul.performance.profiling.export.perfetto import trace_of
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.performance.profiling.session import Session
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.files import replacing

app = typer.Typer()
sessions = typer.Typer(no_args_is_help=True, cls=Group, help="The profiles that this host has stored.")
app.add_typer(sessions, name="sessions")

_SESSION = "A session's number, or `last`."
Trace = Annotated[Path | None, typer.Option("--trace", metavar="OUT.json", help="Write a trace for Perfetto.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="OUT.html", help="Write a page with charts.")]
MaxSlowdown = Annotated[
    float | None, typer.Option(metavar="PERCENT", help="Exit with 1 if p50 is clearly slower, by more than this.")
]


@app.command()
@with_flags
def profile(
    model: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A deployed model, or a file that is not.", autocompletion=candidates.models
        ),
    ],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    inputs: opt.Inputs = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Time this many inferences.")] = None,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Keep up the load this long.")] = None,
    rate: Annotated[float | None, typer.Option(metavar="HZ", help="Requests a second; else back to back.")] = None,
    clients: Annotated[int, typer.Option(metavar="N", help="Callers that ask at once.")] = 1,
    warm_up: Annotated[int, typer.Option(metavar="N", help="Untimed inferences.")] = ProfileOptions.warm_up_runs,
    threads: Annotated[list[str] | None, typer.Option(metavar="N,...", help="Thread counts to time.")] = None,
    batch: Annotated[list[str] | None, typer.Option(metavar="N,...", help="Batch sizes to time.")] = None,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar="x=1,3,224,224", help="An input's shape; repeat an input to sweep.")
    ] = None,
    no_layers: Annotated[bool, typer.Option("--no-layers", help="Leave out the pass that times layers.")] = False,
    vendor_profile: Annotated[Path | None, typer.Option(metavar="DIR", help="Fetch the vendor's profile.")] = None,
    against: Annotated[str | None, typer.Option(metavar="SESSION", help="Compare with an earlier session.")] = None,
    max_slowdown: MaxSlowdown = None,
    trace: Trace = None,
    html: Html = None,
    backend: opt.Backend = None,
    *,
    no_compile: release.NoCompile,
    params: release.Params,
    images: opt.Images,
    as_json: opt.Json = False,
) -> None:
    """Time a model and its layers on a device, beside whatever serves there."""
    selection = Selection(device, group, everything, exclude)
    options = ProfileOptions(
        inputs=inputs,
        images=images,
        runs=runs,
        duration_s=duration,
        rate_hz=rate,
        clients=clients,
        warm_up_runs=warm_up,
        threads=_counts("--threads", threads or []),
        batches=_counts("--batch", batch or []),
        input_shapes=_shape_sweep(input_shape or []),
        layers=not no_layers,
        backend=backend,
        params=params,
        compile=not no_compile,
    )
    _require_percent(max_slowdown)
    _require_outputs(trace, html)
    if max_slowdown is not None and against is None:
        raise UsageError("--max-slowdown needs a session to compare with", hint="Pass --against SESSION.")
    baseline = None if against is None else _store().get(against)

    def act(target: Device, on_progress: OnProgress) -> Session:
        own = partial(selection.own_path, device=target.name)
        session = target.profile(model, replace(options, vendor_profile=own(vendor_profile)), on_progress=on_progress)
        _export(session, own(trace), own(html))
        return session

    outcomes = selection.each_with_progress(act)
    compared = {one.value.id: compare(baseline, one.value) for one in outcomes if baseline and one.value}

    def judged(outcome: Outcome[Session]) -> Outcome[Session]:
        comparison = compared.get(outcome.value.id) if outcome.value else None
        return replace(outcome, error=comparison.slowdown_error(max_slowdown)) if comparison else outcome

    def show(results: list[tuple[str, Session]]) -> None:
        for index, (name, session) in enumerate(results):
            if index:
                terminal.say("")
            views.show_session(session)
            if comparison := compared.get(session.id):
                terminal.say("")
                views.show_comparison(comparison)
                if error := comparison.slowdown_error(max_slowdown):
                    terminal.complain(error, name)

    def to_json(session: Session) -> dict[str, Any]:
        comparison = {"comparison": comparison_json(compared[session.id])} if baseline else {}
        return session_json(session) | comparison

    report(list(map(judged, outcomes)), as_json, show, to_json)


@sessions.command("list")
def list_sessions(
    device: Annotated[
        str | None,
        typer.Option("--device", "-d", metavar="D", help="Only this device's.", autocompletion=candidates.devices),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this model's.", autocompletion=candidates.models)
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="At most this many.")] = 50,
    as_json: opt.Json = False,
) -> None:
    """List sessions, newest first."""
    found = _store().recent(limit, device, model, lambda error: terminal.warn(error.message))
    if as_json:
        terminal.print_json(listing_json(found))
    else:
        views.show_sessions(found, filtered=bool(device or model))


@sessions.command("show")
def show_session(
    name: Annotated[str, typer.Argument(metavar="SESSION", help=_SESSION)],
    trace: Trace = None,
    html: Html = None,
    as_json: opt.Json = False,
) -> None:
    """Show a session again, or export it."""
    _require_outputs(trace, html)
    session = _store().get(name)
    _export(session, trace, html)
    if as_json:
        terminal.print_json(session_json(session))
    else:
        views.show_session(session)
    for warning in session.warnings:
        terminal.warn(warning)


@sessions.command("compare")
def compare_sessions(
    baseline: Annotated[str, typer.Argument(help=_SESSION)],
    candidate: Annotated[str, typer.Argument(help=_SESSION)],
    max_slowdown: MaxSlowdown = None,
    as_json: opt.Json = False,
) -> None:
    """Give the ratio of two sessions' latencies, and the layers that moved."""
    _require_percent(max_slowdown)
    comparison = compare(*map(_store().get, (baseline, candidate)))
    error = comparison.slowdown_error(max_slowdown)
    if as_json:
        terminal.print_json({**verdict_of(error), **comparison_json(comparison)})
    else:
        views.show_comparison(comparison)
    if error:
        terminal.complain(error)
        raise typer.Exit(FAILED)


@sessions.command("remove")
def remove_sessions(
    names: Annotated[list[str] | None, typer.Argument(metavar="SESSION...", help=_SESSION)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    yes: opt.Yes = False,
    as_json: opt.Json = False,
) -> None:
    """Forget sessions."""
    if bool(names) == everything:
        raise UsageError("name either sessions or --all")
    terminal.confirm(f"Remove {'session ' + ', '.join(names) if names else 'every session'}?", yes)
    removed = _store().remove(names or None)
    if as_json:
        terminal.print_json({"removed": removed})
    else:
        terminal.say(f"Removed {len(removed)} session{'' if len(removed) == 1 else 's'}.")


def _store() -> SessionStore:
    return SessionStore(Home.from_environment())


def _export(session: Session, trace: Path | None, html: Path | None) -> None:
    if trace:
        with replacing(trace) as draft:
            draft.write_text(json.dumps(trace_of(session), separators=(",", ":")))
    if html:
        from edgehaul.performance.profiling.export.page import page_of

        with replacing(html) as draft:
            draft.write_text(page_of(session), encoding="utf-8", errors="replace")


def _require_outputs(trace: Path | None, html: Path | None) -> None:
    for path, suffix in ((trace, ".json"), (html, ".html")):
        if path:
            require_output_file(path, suffix=suffix)


def _require_percent(percent: float | None) -> None:
    if percent is not None and not percent >= 0:
        raise UsageError(f"--max-slowdown must be 0 or more, not {percent:g}")


def _counts(flag: str, texts: list[str]) -> list[int]:
    parts = [part.strip() for text in texts for part in text.split(",")]
    if not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise UsageError(f"{flag} is {','.join(texts)!r}", hint="Write whole numbers with commas between them.")
    return list(map(int, parts))


def _shape_sweep(texts: list[str]) -> list[dict[str, tuple[int, ...]]]:
    """The first shapes of all inputs go together, then the second ones. An input with one shape keeps it."""
    given: dict[str, list[tuple[int, ...]]] = {}
    for text in texts:
        ((name, shape),) = parse_shapes([text]).items()
        given.setdefault(name, []).append(shape)
    steps = max(map(len, given.values()), default=0)
    if any(len(shapes) not in (1, steps) for shapes in given.values()):
        raise UsageError("--input-shape gives the inputs different numbers of shapes", hint=f"Give each 1 or {steps}.")
    return [{name: shapes[step % len(shapes)] for name, shapes in given.items()} for step in range(steps)]
