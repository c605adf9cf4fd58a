"""Traces a measured model's layers, and collects the files of the vendor's profiler."""

from __future__ import annotations

import os
import uuid
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from edgehaul_agent.measurement.subjects import inputs_of
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import BackendError
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S
from edgehaul_core.measurement import LayerTrace, MeasuredModel
from edgehaul_core.serialization import from_data
from edgehaul_core.text import decode

_PIECE_BYTES = 2**20


def trace_layers(launcher: Launcher, subject: MeasuredModel, keep_going: KeepGoing) -> LayerTrace:
    with closing(launcher.launch(subject.manifest, subject.settings, keep_going, traced=True)) as instance:
        return from_data(LayerTrace, _ask(instance, subject, {"trace": True}, keep_going))


def profiler_files(
    launcher: Launcher, subject: MeasuredModel, keep_going: KeepGoing
) -> Generator[tuple[str, bytes], None, None]:
    """Yield the path and content of each file, piece by piece.

    An empty file yields one empty piece, and symbolic links are skipped. The files are deleted afterwards.
    """
    unique = uuid.uuid4().hex  # The release's own files lie beside it.
    with closing(launcher.launch(subject.manifest, subject.settings, keep_going, profile_name=unique)) as instance:
        folder = instance.folder / unique
        _ask(instance, subject, {"profile": True}, keep_going)
        paths = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        if not (paths := [path for path in paths if path.is_file() and not path.is_symlink()]):
            raise BackendError("the vendor's profiler wrote no files", hint="See `deploy logs`.")
        for path in paths:
            name = decode(os.fsencode(path.relative_to(folder)))
            with path.open("rb") as file:
                yield name, file.read(_PIECE_BYTES)
                while piece := file.read(_PIECE_BYTES):
                    yield name, piece


def _ask(instance: Instance, subject: MeasuredModel, request: dict[str, Any], keep_going: KeepGoing) -> dict[str, Any]:
    """Send `request` with the load time-out, because it includes the first run, which may build kernels."""
    timeout_s = subject.manifest.options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S
    inputs = inputs_of(subject, instance)
    return instance.process.call(
        request, inputs, doing="tracing the model", timeout_s=timeout_s, keep_going=keep_going
    )[0]
