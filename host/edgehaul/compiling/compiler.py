"""Compiling one file: read, rewrite, compare, and only then write."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from edgehaul.checking import Reference
from edgehaul.checking.host_runtime import read_onnx_header
from edgehaul.compiling.options import CompileOptions
from edgehaul.compiling.report import CompileReport, PassReport
from edgehaul.compiling.verifying import verify
from edgehaul_core import __version__
from edgehaul_core.errors import NotFoundError, StorageError, UsageError
from edgehaul_core.files import sync
from edgehaul_core.headers import external_paths


def compile_model(source: Path, output: Path, options: CompileOptions, reference: Reference) -> CompileReport:
    """Write `source`, optimized, to `output`; external data goes to `<output>.data`.

    Equal inputs give equal bytes. Nothing is written if the result misses `reference`: that is a CompileError
    where `source` meets it, and a CheckFailedError where `source` misses it too.
    """
    header = read_onnx_header(source, "Only an ONNX model can be compiled.")
    source_data = external_paths(source, header)
    source_files = {source, *source_data.values()}
    _require_writable(output, source_files)

    import onnxruntime

    from edgehaul.compiling.draft import Draft, data_path
    from edgehaul.compiling.goal import Goal
    from edgehaul.compiling.graphs import count_nodes
    from edgehaul.compiling.passes import FIRST, LAST, REPEATED

    try:
        draft = Draft.read(source, source_data)
        nodes_before = count_nodes(draft.model)
        passes = tuple(
            PassReport(p.name, bool(d := p.run(draft, Goal(options))), d) for p in (*FIRST, *REPEATED, *LAST)
        )
        nodes_after = count_nodes(draft.model)
        # The model names its data file, so both are staged under their final names.
        with tempfile.TemporaryDirectory(prefix=".edgehaul-", dir=output.parent) as staging:
            staged = Path(staging, output.name)
            files = draft.write(staged)
            del draft  # The runtime is about to load the weights again.
            if data_path(staged) in files:
                _require_writable(data_path(output), source_files)
            comparison, skip_reason = verify(staged, source, reference)
            size_after_bytes = _size_bytes(files)
            _publish(files, output)
    except OSError as error:
        raise StorageError(
            f"{source.name} cannot be compiled to {output}: {error.strerror}",
            hint="Choose a folder that is writable and has room for the model.",
        ) from error
    return CompileReport(
        output=str(output),
        data_file=str(data_path(output)) if len(files) > 1 else None,
        nodes_before=nodes_before,
        nodes_after=nodes_after,
        size_before_bytes=_size_bytes(source_files),
        size_after_bytes=size_after_bytes,
        passes=passes,
        comparison=comparison,
        skip_reason=skip_reason,
        tools={"edgehaul": __version__, "onnx": version("onnx"), "onnxruntime": onnxruntime.__version__},
    )


def _require_writable(path: Path, source_files: Iterable[Path]) -> None:
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {path.parent}", hint="Create it, or choose another output.")
    if not path.exists():
        return
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file", hint="Name a file for the output.")
    if any(map(path.samefile, source_files)):
        raise UsageError(f"writing {path} would replace the source model", hint="Choose another output name.")


def _size_bytes(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _publish(files: list[Path], output: Path) -> None:
    """Move staged files beside `output`, in their order, which has the model last."""
    for file in files:
        sync(file)
    if len(files) > 1:
        # Two renames are not one step. Better no model for a moment than the old one with the new weights.
        output.unlink(missing_ok=True)
    for file in files:
        file.replace(output.with_name(file.name))
    sync(output.parent)
