"""A session as one HTML page, which loads nothing and runs no script. Importing this imports Jinja and leather."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from edgehaul.performance.profiling import summary
from edgehaul.performance.profiling.export import charts
from edgehaul.performance.profiling.session import Session

STYLE = Markup(
    (files("edgehaul.performance.profiling.export") / "templates" / "report.css").read_text(encoding="utf-8")
)


def templates_of(package: str) -> Environment:
    """Load the package's `templates` folder. Values are escaped, and an undefined name raises an error."""
    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def page_of(session: Session) -> str:
    return _templates.get_template("page.html").render(title=session.title, style=STYLE, body=body_of(session))


def body_of(session: Session) -> Markup:
    """HTML for a page that has `STYLE`. It holds no style of its own, so it suits a strict Content-Security-Policy."""
    data = {"session": session, "provenance": _provenance(session), "charts": charts, "figures": summary}
    return Markup(_templates.get_template("report.html").render(data))


def _provenance(session: Session) -> Iterator[tuple[str, str]]:
    if build := session.build:
        yield "build", ", ".join((build.file, *build.settings))
    yield from (("SHA-256", session.digest), ("provider", session.provider), ("agent", session.agent_version))
    if hardware := session.hardware:
        cores = (f"{len(group.cores)} x {group.name}" for group in hardware.cores)
        parts = (hardware.board, hardware.machine, *cores, *(one.name for one in hardware.accelerators))
        yield "hardware", ", ".join(filter(None, (*parts, hardware.power_mode)))
        yield "system", ", ".join(filter(None, (hardware.os, hardware.kernel)))
        yield from hardware.versions.items()


_templates = templates_of("edgehaul.performance.profiling.export")
