"""Reads label files as people save them."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgehaul_core.errors import NotFoundError, UsageError

MAX_BYTES = 2 * 2**20
_NUMBERED = re.compile(r"(\d+)\s*[\s:,.]\s*(.+)")
_SYNSET = re.compile(r"(n\d{8})[\s,:]+(.+)")


def read_labels(path: Path) -> tuple[str, ...]:
    """One label a line, or JSON. A running number before each label is dropped."""
    if not path.is_file():
        raise NotFoundError(f"there is no label file {path}")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} passes the {MAX_BYTES // 2**20} MiB that a label file may have")
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        return labels_from(json.loads(text)) if path.suffix.lower() == ".json" else _from_lines(text)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as labels: {error}", hint="Give one label a line.") from error


def without_wordnet_ids(lines: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """Split lines such as `n01440764 tench` into the labels and their ids, if any line has one."""
    found = [_SYNSET.fullmatch(line) for line in lines]
    labels = tuple(each[2] if each else line for each, line in zip(found, lines, strict=True))
    return labels, tuple(each[1] if each else "" for each in found) if any(found) else None


def labels_from(data: Any) -> tuple[str, ...]:
    """A list, or a mapping from indices. In Keras's files, an entry is a list of a WordNet id and a label."""
    if isinstance(data, Mapping):
        by_index = {int(index): label for index, label in data.items()}
        if sorted(by_index) != list(range(len(data))):
            raise ValueError(f"its indices do not run from 0 to {len(data) - 1}")
        data = [by_index[index] for index in sorted(by_index)]
    if not (isinstance(data, list) and data):
        raise ValueError("it holds no list of labels")
    labels = tuple(" ".join(map(str, each if isinstance(each, list) else [each])).strip() for each in data)
    "".join(labels).encode()  # JSON can hold half of a surrogate pair.
    return labels


def _from_lines(text: str) -> tuple[str, ...]:
    lines = [line.strip() for line in text.strip().splitlines()]
    if not lines or "" in lines:
        raise ValueError(
            f"line {lines.index('') + 1} is empty, so the labels after it could be off by one"
            if lines
            else "it is empty"
        )
    numbered = [found for line in lines if (found := _NUMBERED.fullmatch(line))]
    numbers = [int(found[1]) for found in numbered]
    if len(numbered) == len(lines) > 1 and numbers[0] in (0, 1) and numbers == sorted(set(numbers)):
        first = numbers[0]
        # In "1 star, 2 stars, 3 stars" the numbers belong to the labels.
        if numbers[-1] >= 2 * len(lines) or 2 * len({found[2].removesuffix("s") for found in numbered}) <= len(lines):
            return tuple(lines)
        # COCO's numbering has gaps.
        named = {number: found[2] for number, found in zip(numbers, numbered, strict=True)}
        lines = [named.get(number, str(number)) for number in range(first, numbers[-1] + 1)]
    return tuple(lines)
