"""The flags that shape a release, which `push` and `publish` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags.compiling import flags_for, options_as_given
from edgehaul.compiler import CompileOptions
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, DEFAULT_RUN_TIMEOUT_S


@flags_for("compiling", options_as_given)
def _values(
    name: Annotated[str | None, typer.Option(metavar="N", help="The model's name; by default the file's stem.")] = None,
    backend: opt.Backend = None,
    inputs: opt.Inputs = None,
    expected: Annotated[Path | None, typer.Option(metavar="S", help="The outputs that --inputs must give.")] = None,
    source: Annotated[Path | None, typer.Option(metavar="ONNX", help="The model that FILE must agree with.")] = None,
    tolerance: opt.Tolerance = None,
    mean: opt.Mean = None,
    std: opt.Std = None,
    bgr: opt.Bgr = False,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Send the file as it is.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Serve it without checking its outputs.")] = False,
    require_check: Annotated[
        bool, typer.Option("--require-check", help="Refuse it if its check would be skipped.")
    ] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="How many threads compute.")] = None,
    fp16: Annotated[bool | None, typer.Option(help="Let a GPU compute in float16.")] = None,
    fast_math: Annotated[bool | None, typer.Option(help="Allow bfloat16 or TF32 arithmetic.")] = None,
    tuner: Annotated[
        str | None, typer.Option(metavar="none|rapid|normal|exhaustive", help="How hard to search for GPU kernels.")
    ] = None,
    tuner_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tuning results to start from; written if it is absent.")
    ] = None,
    run_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help=f"Kill an inference after this long; {DEFAULT_RUN_TIMEOUT_S:g} by default.",
        ),
    ] = None,
    load_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help=f"Give up loading after this long; {DEFAULT_LOAD_TIMEOUT_S:g} by default."
        ),
    ] = None,
    params: opt.Params = None,
    *,
    compiling: CompileOptions,
) -> dict[str, Any]:
    return {
        **vars(compiling),
        **vars(opt.image_options(mean, std, bgr)),
        "name": name,
        "backend": backend,
        "inputs": inputs,
        "expected": expected,
        "source": source,
        "tolerance": tolerance,
        "params": params,
        "as_is": no_compile,
        "check": not no_check,
        "require_check": require_check,
        "threads": threads,
        "fp16": fp16,
        "fast_math": fast_math,
        "tuner": tuner and tuner.strip().lower(),
        "tuner_file": tuner_file,
        "run_timeout_s": run_timeout,
        "load_timeout_s": load_timeout,
    }


with_release_flags = flags_for("release", _values)
"""Replaces a command's keyword `release` with the flags, whose values it gets as `from_flags` takes them."""
