"""Compiles one file: builds it or fetches it from the cache, then moves it to the output path."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from edgehaul.common.paths import require_output_file
from edgehaul.common.progress import OnProgress, silent
from edgehaul.compiler.cache import Cache, key_of
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.report import CompileReport
from edgehaul.samples import fingerprint
from edgehaul_core import __version__
from edgehaul_core.errors import StorageError, UsageError
from edgehaul_core.files import sha256_of, sync
from edgehaul_core.serialization import to_data

SUFFIXES = (".onnx", ".ort")


def compile_model(
    job: CompileJob,
    config: CompileConfig,
    output: Path,
    cache: Cache | None = None,
    on_progress: OnProgress = silent,
    *,
    tailoring: bool = False,
) -> CompileReport:
    """Write the compiled model to `output`; external data goes to `<output>.data`.

    Equal inputs give equal bytes. Nothing is written if the result does not match the job's reference.
    """
    source_files = {job.source, *job.data_files.values()}
    require_output(output, source_files)
    # The model names its data file, so both are staged under their final names.
    with staging(job.source, output) as folder:
        staged = folder / output.name
        # The cache's key does not cover the data and the device by which a judge decides.
        report = _obtain(job, config.narrowed(), staged, None if job.judge else cache, on_progress)
        beside = [staged.with_name(report.data_file)] if report.data_file else []
        if tailoring:
            from edgehaul.compiler.formats.ort import tailoring_info

            beside.append(staged.with_name(f"{output.name}.required_operators.config"))
            beside[-1].write_text(tailoring_info(staged), encoding="utf-8")
        for file in beside:
            require_output_file(output.with_name(file.name), sources=source_files)
        put_in_place([*beside, staged], output)
    return replace(
        report,
        output=str(output),
        data_file=report.data_file and str(output.with_name(report.data_file)),
        tailoring_file=str(output.with_name(beside[-1].name)) if tailoring else None,
    )


@contextmanager
def staging(source: Path, output: Path) -> Iterator[Path]:
    """A temporary folder from which a file can be renamed to `output`."""
    try:
        with tempfile.TemporaryDirectory(prefix=".edgehaul-", dir=output.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise StorageError(
            f"{source.name} cannot be compiled to {output}: {error.strerror}",
            hint="Choose a folder that is writable and has room for the model.",
        ) from error


def require_output(output: Path, source_files: Iterable[Path], suffixes: Sequence[str] = SUFFIXES) -> None:
    require_output_file(output, sources=source_files)
    if output.suffix.lower() not in suffixes:
        raise UsageError(
            f"the suffix of {output.name} does not name an output format", hint=f"End it in {' or '.join(suffixes)}."
        )


def _obtain(
    job: CompileJob, config: CompileConfig, staged: Path, cache: Cache | None, on_progress: OnProgress
) -> CompileReport:
    import onnxruntime

    tools = {"edgehaul": __version__, "onnx": version("onnx"), "onnxruntime": onnxruntime.__version__}
    key = key_of([tools, staged.suffix.lower(), _facts(job, config)]) if cache else ""
    files = [staged, staged.with_name(f"{staged.name}.data")]
    report = cache.fetch(key, files) if cache else None
    # A model refers to its data file by name, so a cached one is valid only under the same output name.
    if report is None or report.data_file not in (None, files[1].name):
        from edgehaul.compiler.pipeline.build import build

        report = build(job, config, staged, tools, on_progress)
        if cache:
            cache.store(key, files if report.data_file else files[:1], report)
    return report


def _facts(job: CompileJob, config: CompileConfig) -> object:
    reference = job.reference
    return {
        "files": [sha256_of(job.source), {name: sha256_of(path) for name, path in job.data_files.items()}],
        "goal": to_data(replace(config, options=config.options.by_content())),
        "samples": [fingerprint(samples) for samples in (reference.inputs, reference.expected) if samples],
        "judged": to_data([reference.precision, reference.generated, reference.skip_reason, job.images]),
        "borrowed": job.checks_on_calibration,
    }


def put_in_place(files: list[Path], output: Path) -> None:
    """Move staged files into the folder of `output`, in order. The model must be the last."""
    for file in files:
        sync(file)
    if len(files) > 1:
        # Two renames are not atomic. A briefly missing model is safer than the old model with the new weights.
        output.unlink(missing_ok=True)
    for file in files:
        file.replace(output.with_name(file.name))
    sync(output.parent)
