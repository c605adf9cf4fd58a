"""What the manual names exists: commands, flags, pages, headings and messages."""

import re
from functools import cache

import pytest
import typer

from edgehaul.cli import app
from edgehaul.cli.index import COMMANDS
from support import pages
from support.pages import PAGES, README, ROOT


@cache
def command_named(name):
    command = typer.main.get_command(app).get_command(None, name)
    assert command, f"there is no command {name!r}"
    return command


def parse(arguments):
    name, *rest = arguments
    command = command_named(name)
    while hasattr(command, "commands") and rest:
        name, *rest = rest
        command = command.commands[name]
    command.make_context(name, rest)


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", text))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", pages.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def rows(text):
    """The cells of each row of its tables, without the headers."""
    found = re.findall(r"^\| (.+) \|$(?!\n\|-)", text, re.MULTILINE)
    assert found
    return [row.split(" | ") for row in found]


def test_every_command_parses():
    shown = [(page, words) for page in PAGES for _, text in pages.blocks(page) for words, _ in pages.commands(text)]
    assert len(shown) > 50
    for page, arguments in shown:
        try:
            parse(arguments)
        except Exception as error:
            error.add_note(f"{page.name}: deploy {' '.join(arguments)}")
            raise


@pytest.mark.parametrize(
    ("line", "fault"),
    [("push net.onnx --devise pi", "--devise"), ("device add", "Missing"), ("logs --lines many", "integer")],
)
def test_a_wrong_command_does_not_parse(line, fault):
    with pytest.raises(Exception, match=fault):
        parse(line.split())


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for link in links(pages.prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    listed = {ROOT / link for _, cell in rows(pages.prose(README)) for link in links(cell)}
    assert listed == set(PAGES) - {README}


def test_the_counterparts_of_other_tools_flags_exist():
    counterparts = rows(pages.prose(ROOT / "docs/migrating.md"))
    named = {flag for _, ours in counterparts for flag in re.findall(r"--\w[\w-]*", ours)}
    assert named
    assert not named.difference(*(flags_of(command_named(name)) for name in COMMANDS))


def test_troubleshooting_quotes_real_messages():
    source = "\n".join(path.read_text() for part in ("host", "agent") for path in (ROOT / part).rglob("*.py"))
    source = re.sub(r'"\n\s*f?"', "", source)  # A message may be written over several lines.
    tables = re.findall(r"^\| Message \|.*?\n\n", pages.prose(ROOT / "docs/troubleshooting.md"), re.M | re.DOTALL)
    quoted = [message.strip("`") for message, _, _ in rows("".join(tables))]
    patterns = {message: r"\{.+\}".join(map(re.escape, message.split("…"))) for message in quoted}
    assert not [message for message, pattern in patterns.items() if not re.search(pattern, source)]
