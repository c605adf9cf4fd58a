"""Kernel tuning by tinygrad's beam search, and its results as a file that is safe to read."""

# mypy: allow-untyped-calls

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from tinygrad import helpers
from tinygrad.codegen.opt import KernelOptError, Opt, search
from tinygrad.codegen.opt.heuristic import hand_coded_optimizations
from tinygrad.uop import Ops

from edgehaul_core.errors import UnsupportedModelError, UsageError, VersionMismatchError

BEAM_WIDTHS = {"none": 0, "rapid": 1, "normal": 2, "exhaustive": 8}
SCHEMA = 1
FORMAT = f"edgehaul-tuning-{SCHEMA}"

_TABLE = "edgehaul_tuning"
_RETUNE_HINT = "Push with `--tuner` and no `--tuner-file` to tune on this device."
_beam_search = search.beam_search


def _spelled(step: Opt) -> str:
    return f"{step.op.name} {step.axis} {step.arg}"


_STEPS = {_spelled(step): step for step in search.actions}


def _refuse_newer(name: str) -> None:
    match = re.fullmatch(r"edgehaul-tuning-([0-9]{1,9})", name)
    if match and int(match[1]) > SCHEMA:
        raise VersionMismatchError(
            f"the tuner file comes from a newer Edgehaul: it is {name}, and this agent reads {FORMAT}",
            hint="Upgrade Edgehaul on the host, and for a remote device run `deploy agent install`.",
        )


@dataclass(frozen=True)
class Result:
    """The steps that made one kernel fastest, and the width of the search that found them."""

    width: int
    steps: tuple[str, ...]


class Tuner:
    """Raises UsageError for a `seed` that is damaged, or is for another GPU or tinygrad.

    One in a later format is a VersionMismatchError.
    Only what this device has measured enters its cache, so a seed does not reach other releases.
    """

    def __init__(self, runtime: str, gpu: str, level: Optional[str], seed: Optional[Path]) -> None:
        self._identity = {"format": FORMAT, "runtime": runtime, "gpu": gpu}
        self._width = BEAM_WIDTHS[level or "none"]
        self._results = self._read(seed) if seed else {}
        self._active = bool(self._width or seed)

    def install(self) -> None:
        # BEAM is part of a kernel's key. Held at 1, it lets a result serve every level.
        helpers.BEAM.value = int(self._active)
        vars(search)["beam_search"] = self._optimize

    def text(self) -> Optional[str]:
        if not self._active:
            return None
        kernels = {key: vars(result) for key, result in sorted(self._results.items())}
        return json.dumps({**self._identity, "kernels": kernels}, indent=1) + "\n"

    def _optimize(self, kernel: Any, buffers: Any, variables: Any, _width: int, estimate: bool) -> Any:
        key = f"{kernel.ast.key.hex()}{kernel.ren.suffix}{'TF32' if helpers.ALLOW_TF32 else ''}"
        result = self._results.get(key)
        if self._width and (result is None or result.width < self._width):
            cached = helpers.diskcache_get(_TABLE, key)
            if cached is None or cached[0] < self._width:
                # The candidates that lose are not worth their room on the disk.
                with helpers.Context(CACHELEVEL=0):
                    best = _beam_search(kernel.copy(), buffers, variables, self._width, estimate)
                cached = helpers.diskcache_put(_TABLE, key, (self._width, tuple(map(_spelled, best.applied_opts))))
            result = self._results[key] = Result(*cached)
        if result is None:
            staged = any(node.op is Ops.STAGE for node in kernel.ast.backward_slice)
            return kernel if staged else hand_coded_optimizations(kernel)
        tuned = kernel.copy()
        try:
            for step in result.steps:
                tuned.apply_opt(_STEPS[step])
        except KernelOptError as error:
            raise UsageError(f"the tuner file is damaged: {step} does not fit its kernel", hint=_RETUNE_HINT) from error
        return tuned

    def _read(self, path: Path) -> dict[str, Result]:
        try:
            content = json.loads(path.read_bytes())
            _refuse_newer(content["format"])
            identity = {name: content[name] for name in self._identity}
            results = {key: Result(entry["width"], tuple(entry["steps"])) for key, entry in content["kernels"].items()}
            known = all(type(result.width) is int and set(result.steps) <= set(_STEPS) for result in results.values())
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError("the tuner file is damaged, or is not one of Edgehaul's", hint=_RETUNE_HINT) from error
        for name, wanted in self._identity.items():
            if identity[name] != wanted:
                raise UnsupportedModelError(
                    f"the tuner file is for {identity[name]!s:.100}, not {wanted}", hint=_RETUNE_HINT
                )
        if not known:
            raise UsageError("the tuner file is damaged: it has an unknown step or width", hint=_RETUNE_HINT)
        return results
