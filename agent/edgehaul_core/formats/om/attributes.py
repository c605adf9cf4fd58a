"""The attribute maps of an `.om` graph, whose names and strings newer compilers replace by codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

from edgehaul_core.formats.binary.protobuf import Fields, Message
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.text import decode

# Field numbers of a map entry, of AttrDef and ListValue (which agree), and of NamedAttrs.
_KEY, _VALUE = 1, 2
_LIST, _TEXT, _INTEGER, _BOOLEAN, _NAMED = 1, 2, 3, 5, 10
_NAMED_ENTRY = 2

_CODE_BASE = 127
_MAX_CODE_BYTES = 8


class Attributes:
    """One map, read on demand. An absent attribute reads as None or as an empty list."""

    def __init__(self, source: BoundedReader, entries: Sequence[Message], codebook: Optional[Codebook] = None) -> None:
        self._source = source
        self._codebook = codebook
        self._values: dict[str, Message] = {}
        self._coded_texts: set[str] = set()
        for entry in entries:
            fields = entry.pick(_KEY, _VALUE)
            key = fields.raw(_KEY)
            name, coded = codebook.name(key) if codebook and key.startswith(b"\0") else (decode(key), False)
            self._values[name] = fields.message(_VALUE)
            if coded:
                self._coded_texts.add(name)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def integer(self, name: str) -> Optional[int]:
        value = self._value(name)
        return value.integer(_INTEGER) if name in self else None

    def text(self, name: str) -> Optional[str]:
        value = self._value(name)
        if self._codebook and name in self._coded_texts:
            return self._codebook.text(value.integer(_INTEGER))
        return value.text(_TEXT) or None

    def integers(self, name: str) -> list[int]:
        return self.items(name).integers(_INTEGER)

    def dimensions(self, name: str) -> Optional[list[int]]:
        return self.items(name).dimensions(_INTEGER) if name in self else None

    def texts(self, name: str) -> list[str]:
        if self._codebook and name in self._coded_texts:
            return [self._codebook.text(index) for index in self.integers(name)]
        return self.items(name).texts(_TEXT)

    def nested(self, name: str) -> Attributes:
        entries = self._value(name).message(_NAMED).pick(_NAMED_ENTRY).messages(_NAMED_ENTRY)
        return Attributes(self._source, entries, self._codebook)

    def items(self, name: str) -> Fields:
        return self._value(name).message(_LIST).pick(_TEXT, _INTEGER, _BOOLEAN)

    def _value(self, name: str) -> Fields:
        return self._values.get(name, Message(self._source, [])).pick(_LIST, _TEXT, _INTEGER, _NAMED)


class Codebook:
    """The tables, among the model's own attributes, that give the meaning of each code."""

    def __init__(self, source: BoundedReader, model: Attributes) -> None:
        self._source = source
        self._names = model.texts("attr_name_enum")
        self._has_coded_text = model.items("attrs_use_string_value").integers(_BOOLEAN)
        # This table holds every string of the graph, and few are wanted, so they are read one at a time.
        self._texts = model.items("attr_value_enum")
        self._read_texts: dict[int, str] = {}

    def name(self, key: bytes) -> tuple[str, bool]:
        """The name that a coded key stands for, and whether its value is a code too."""
        digits = key[1 : 1 + _MAX_CODE_BYTES]
        position = sum((digit - 1) * _CODE_BASE**place for place, digit in enumerate(digits))
        if not 0 <= position < len(self._names):
            raise self._source.corrupt(f"is damaged: it uses attribute name {position} of {len(self._names)}")
        coded = position < len(self._has_coded_text) and bool(self._has_coded_text[position])
        return self._names[position], coded

    def text(self, index: int) -> str:
        count = self._texts.count(_TEXT)
        if not 0 <= index < count:
            raise self._source.corrupt(f"is damaged: it uses attribute value {index} of {count}")
        # Sharing each string keeps a short list of codes from expanding into gigabytes.
        if index not in self._read_texts:
            self._read_texts[index] = self._texts.text_at(_TEXT, index)
        return self._read_texts[index]
