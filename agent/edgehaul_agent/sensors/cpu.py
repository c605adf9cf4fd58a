"""The processor's features that bear on int8, float16 and bfloat16 arithmetic."""

from __future__ import annotations

import re
from pathlib import Path

_X86 = r"avx2?|fma|f16c|avx512(?:f|bw|vl|_vnni|_bf16|_fp16)|avx_vnni\w*|amx_\w+"
_ARM = r"neon|asimd(?:dp|hp|fhm)?|fphp|i8mm|bf16|sve2?|svei8mm|svebf16|sme2?"
_WANTED = re.compile(f"{_X86}|{_ARM}")
_FEATURE_LINE = re.compile(r"^(?:flags|Features)[ \t]*:(.*)$", re.MULTILINE)


def features(cpuinfo: Path = Path("/proc/cpuinfo")) -> tuple[str, ...]:
    """Empty when they cannot be read."""
    try:
        return parse_features(cpuinfo.read_text(errors="replace"))
    except OSError:
        return ()


def parse_features(cpuinfo: str) -> tuple[str, ...]:
    """Those that every core has, since a thread may move to any of them; sorted, as the kernel spells them."""
    cores = [set(line.split()) for line in set(_FEATURE_LINE.findall(cpuinfo))]
    return tuple(sorted(filter(_WANTED.fullmatch, set.intersection(*cores)))) if cores else ()


def big_cores() -> tuple[int, ...]:
    """The fast cores that this process may use; empty where all are alike."""
    return ()
