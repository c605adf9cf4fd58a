"""Which kernels a runtime has, and which operators of a model lack one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgehaul.client.agent import AgentClient
from edgehaul.deploy.kernels.table import KernelTable, MissingKernel
from edgehaul_core.errors import BackendError, UnsupportedModelError, VersionMismatchError
from edgehaul_core.formats import OnnxHeader, OrtHeader, read_header
from edgehaul_core.formats.onnx.contents import qualified
from edgehaul_core.messages import DeviceSettings, Kernel, KernelList

_MAX_NAMED = 5
_USUAL_DTYPES = {"float32", "float16"}

_Lister = Callable[[Sequence[str]], KernelList]
"""Gives the kernels of those operators, or with none, of all."""


@dataclass(frozen=True)
class KernelReport:
    """A runtime's kernels; for a `model`, those of its operators, and what is certain to be `missing`.

    With an `unlisted_reason` the runtime could not say, and both lists are empty.
    """

    runtime: str
    model: str | None
    kernels: tuple[Kernel, ...]
    missing: tuple[MissingKernel, ...]
    unlisted_reason: str


def host_kernels(model: Path | None = None) -> KernelReport:
    return _report(_list_on_host, model)


def device_kernels(client: AgentClient, model: Path | None, backend: str, settings: DeviceSettings) -> KernelReport:
    # The agent answers from its latest probe, and the runtime may have been replaced since.
    client.probe(backend, settings)
    return _report(partial(client.kernels, backend, settings), model)


def require_kernels(client: AgentClient, model: Path, backend: str, settings: DeviceSettings) -> None:
    """Raise UnsupportedModelError if the device is certain to lack a kernel. Whatever cannot be told passes.

    After `client.probe`, this starts no worker.
    """
    header = read_header(model)
    if not isinstance(header, OnnxHeader | OrtHeader) or not header.operators:
        return
    try:
        listed = client.kernels(backend, settings, header.operators)
    except VersionMismatchError:
        return
    if missing := _missing(model, header, listed, thorough=_has_unusual_types(header)):
        more = f" and {len(missing) - _MAX_NAMED} more" if len(missing) > _MAX_NAMED else ""
        raise UnsupportedModelError(
            f"the device's {listed.runtime} has no kernel for {'; '.join(map(str, missing[:_MAX_NAMED]))}{more}",
            hint="Export the model with other operators or types, or upgrade the runtime; "
            "`deploy kernels --device D` lists what it has.",
        )


def _list_on_host(operators: Sequence[str]) -> KernelList:
    from edgehaul_core.runtimes.ort_kernels import RUNTIME, ort_kernels

    try:
        kernels = ort_kernels()
    except BackendError as error:
        return KernelList(RUNTIME, unlisted_reason=error.message)
    wanted = set(operators)
    return KernelList(RUNTIME, tuple(k for k in kernels if not wanted or qualified(k.domain, k.op) in wanted))


def _report(lister: _Lister, model: Path | None) -> KernelReport:
    if model is None:
        listed = lister(())
        return KernelReport(listed.runtime, None, listed.kernels, (), listed.unlisted_reason)
    header = read_header(model)
    if not isinstance(header, OnnxHeader | OrtHeader):
        raise UnsupportedModelError(
            f"{model.name} is an .{header.format} model, for which no kernels are listed",
            hint="Name an .onnx or .ort model.",
        )
    listed = lister(header.operators)
    missing = _missing(model, header, listed, thorough=True)
    kernels = listed.kernels if header.operators else ()
    return KernelReport(listed.runtime, model.name, kernels, missing, listed.unlisted_reason)


def _has_unusual_types(header: OnnxHeader | OrtHeader) -> bool:
    """Whether inferring every type may be worth its time. A fault that this skips is found as the model loads."""
    return "Cast" in header.operators or any(spec.dtype not in _USUAL_DTYPES for spec in header.inputs)


def _missing(
    model: Path, header: OnnxHeader | OrtHeader, listed: KernelList, *, thorough: bool
) -> tuple[MissingKernel, ...]:
    if listed.unlisted_reason:
        return ()
    table = KernelTable(listed.kernels)
    doubtful = [name for name in header.operators if name != "Constant" and not table.covers(name, header.opsets)]
    if not doubtful and not (thorough and isinstance(header, OnnxHeader)):
        return ()

    from edgehaul.deploy.kernels import search

    if isinstance(header, OrtHeader):
        return search.missing_in_flat(doubtful, header.opsets, table)
    return search.missing_in_onnx(model, header, table)
