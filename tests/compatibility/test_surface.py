"""What programs were written against is still there. docs/compatibility.md says how to record an addition."""

from dataclasses import make_dataclass
from types import SimpleNamespace
from typing import TypedDict, Unpack

import pytest
import typer
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from compatibility.surface import api, commands, documents, protocol
from compatibility.surface.facts import breaks, record, recorded, subject_of
from compatibility.surface.parts import PARTS
from edgehaul_core.wire import agent_pb2


@pytest.mark.parametrize("part", PARTS)
def test_nothing_public_is_removed_or_changed(part, home, tmp_path):
    assert recorded(part)
    found = breaks(recorded(part), PARTS[part](tmp_path))
    assert not found, "\n".join(["programs written against a release would break:", *found])


def test_the_answer_of_every_command_is_recorded():
    answering = {words for words, command in commands.commands() if any("--json" in p.opts for p in command.params)}
    subjects = {subject_of(fact) for part in PARTS if part.endswith("answers") for fact in recorded(part)}
    assert len(answering) > 40
    missing = [words for words in answering if not any(f"{subject} ".startswith(f"{words} ") for subject in subjects)]
    assert not missing, "run them in surface/tour.py, and then scripts/surface.py"


def api_of(**names):
    return api.facts(SimpleNamespace(__all__=list(names), **names))


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda model, name=None, *, check=True, more=1: None, None),
        (lambda model, name=None, check=True: None, None),
        (lambda model=None, name=None, *, check=True: None, None),
        (lambda model, name=None: None, "check is a keyword"),
        (lambda file, name=None, *, check=True: None, "model is a keyword"),
        (lambda model, name=None, *, check=False: None, "check defaults to True"),
        (lambda model, more=1, name=None, *, check=True: None, "name is at position 1"),
        (lambda model, *, name=None, check=True: None, "name is at position 1"),
        (lambda model, name=None, *, check=True, more: None, "newly demanded: push(): more is required"),
    ],
)
def test_a_signature_may_only_grow(later, broken):
    found = breaks(api_of(push=lambda model, name=None, *, check=True: None), api_of(push=later))
    assert broken in "\n".join(found) if broken else not found


def test_keywords_count_where_a_typed_dictionary_declares_them():
    def taking(**keywords):
        def push(**_: Unpack[TypedDict("Keywords", keywords, total=False)]): ...

        return api_of(push=push)

    assert not breaks(taking(name=str), taking(name=str, check=bool))
    assert breaks(taking(name=str), taking(title=str)) == ["no longer true: push(): name is a keyword"]


def test_a_result_may_gain_a_field_and_an_option_no_required_one():
    def with_fields(**fields):
        record = make_dataclass("Record", fields.items())
        record.__module__ = "edgehaul"

        def gives() -> record: ...

        def takes(options: record): ...

        return api_of(gives=gives), api_of(takes=takes, Record=record)

    (result, option), (wider_result, wider_option) = with_fields(a=int), with_fields(a=int, b=int)
    assert not breaks(result, wider_result)
    assert breaks(option, wider_option) == ["newly demanded: Record(): b is required"]
    assert breaks(result, with_fields(a=int | None)[0]) == ["no longer true: Record: has a, of type int"]


def test_a_result_keeps_its_properties():
    def with_members(**members):
        record = make_dataclass("Record", [("a", int)], namespace=members)
        record.__module__ = "edgehaul"

        def gives() -> record: ...

        return api_of(gives=gives)

    def size(self) -> int: ...

    assert breaks(with_members(size=property(size)), with_members()) == [
        "no longer true: Record: has size, of type int"
    ]


def test_a_command_may_gain_only_optional_flags():
    def facts_of(function):
        (app := typer.Typer(add_completion=False)).command()(function)
        return set(commands.command_facts("deploy copy", typer.main.get_command(app)))

    def first(source: str, to: str, force: bool = False): ...
    def wider(source: str, to: str, force: bool = False, limit: int = 1): ...
    def swapped(to: str, source: str, force: bool = False): ...
    def valued(source: str, to: str, force: int = 0): ...
    def demanding(source: str, to: str, force: bool = False, limit: int = typer.Option()): ...

    assert not breaks(facts_of(first), facts_of(wider))
    assert not breaks({"deploy other: exists"}, {"deploy other: exists", *facts_of(demanding)})
    for later, broken in [(swapped, "1 (SOURCE)"), (valued, "takes no value"), (demanding, "--limit is required")]:
        assert broken in "\n".join(breaks(facts_of(first), facts_of(later)))


def test_a_json_key_keeps_its_name_and_type():
    before = documents.facts("list", {"models": [{"name": "net", "size": 1}]})
    assert not breaks(before, documents.facts("list", {"models": [{"name": "a", "size": 0.5, "more": None}]}))
    for later in ({"name": "net"}, {"name": "net", "size": "1"}):
        found = breaks(before, documents.facts("list", {"models": [later]}))
        assert found == ["no longer true: list: models[].size is number"]


def test_a_key_that_was_null_may_be_filled_but_not_dropped():
    before = documents.facts("doctor", {"cure": None})
    for filled in ("text", {"steps": 1}, None):
        assert not breaks(before, documents.facts("doctor", {"cure": filled}))
    assert breaks(before, documents.facts("doctor", {"cures": None})) == ["no longer true: doctor: cure is anything"]


def test_what_a_machine_lacks_does_not_show_in_the_facts():
    def telemetry(readings, age_s):
        return documents.facts("status", {"readings": readings, "conditions": [], "unread": [], "age_s": age_s})

    assert telemetry([], None) == telemetry([{"kind": "power_w", "source": "gpu", "value": 5.5}], 0.1)
    assert "status: readings[].value is number" in telemetry([], None)


@pytest.mark.parametrize(("part", "value"), [("number", 99), ("name", "other"), ("type", 12), ("label", 3)])
def test_a_protocol_field_keeps_its_number_name_and_type(part, value):
    file = FileDescriptorProto.FromString(agent_pb2.DESCRIPTOR.serialized_pb)
    before = set(protocol.file_facts("Agent", file))
    setattr(next(message for message in file.message_type if message.name == "Health").field[0], part, value)
    (found,) = breaks(before, set(protocol.file_facts("Agent", file)))
    assert "Health: state = 1, string" in found


def test_recording_only_adds_unless_breaks_are_allowed(tmp_path):
    first, wider = {"f(): a is a keyword", "f(): a is required"}, {"f(): a is a keyword", "f(): b is a keyword"}
    assert not record("api", first, folder=tmp_path) + record("api", wider, folder=tmp_path)
    assert record("api", {"f(): c is a keyword"}, folder=tmp_path)
    assert recorded("api", tmp_path) == first | wider
    assert record("api", {"f(): c is a keyword"}, folder=tmp_path, allow_breaks=True)
    assert (tmp_path / "api.txt").read_text() == "f(): c is a keyword\n"
