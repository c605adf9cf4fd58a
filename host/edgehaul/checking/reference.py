"""Choosing a release's samples and the outputs that it must give for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from edgehaul.checking.host_runtime import has_litert, load_on_host, read_onnx_header
from edgehaul.checking.interface import UNCHANGED, Interface
from edgehaul.checking.precision import choose_tolerance, is_quantized, random_operators
from edgehaul.samples import (
    PLAIN_IMAGES,
    ImageOptions,
    Samples,
    generated_samples,
    read_expected,
    within_limit,
)
from edgehaul_core.ascend.pairing import Pairing, pair_signatures
from edgehaul_core.comparison import Tolerance, compare, describe_failures
from edgehaul_core.errors import InvalidInputError, OutOfMemoryError, UsageError
from edgehaul_core.headers import ModelHeader, OnnxHeader, OrtHeader, TfliteHeader, read_header
from edgehaul_core.runtimes.packages import install_hint
from edgehaul_core.tensors import Array, Tensors, TensorSpec

_Run = Callable[[Tensors], Tensors]
_Runnable = OnnxHeader | OrtHeader | TfliteHeader
_GIVE_INPUTS = "give real samples with --inputs"


@dataclass(frozen=True)
class Reference:
    """What a device must run, and what it must answer.

    `expected` is empty, or holds one entry for each of `inputs`, under the deployed model's output names.
    `skip_reason` is set exactly when it is empty; any `inputs` can then still be run once. `generated` says
    that the user gave no samples.
    """

    inputs: tuple[Tensors, ...]
    expected: tuple[Tensors, ...]
    tolerance: Tolerance
    generated: bool
    skip_reason: str = ""


def make_reference(
    model: Path,
    *,
    source: Path | None = None,
    inputs: Samples | None = None,
    expected: Samples | None = None,
    tolerance: float | None = None,
    min_snr_db: float | None = None,
    images: ImageOptions = PLAIN_IMAGES,
    interface: Interface = UNCHANGED,
    exact_integers: bool = False,
) -> Reference:
    """The reference for `model`: `expected` if given, else what `source` answers on the host.

    The result is for the model that compiling gives `interface`.
    An ONNX or LiteRT model is its own source by default. Raises UnsupportedModelError when the source's inputs and
    outputs are not the model's, and what `OrtSession` raises when the source must run and cannot.
    """
    _require_usable(inputs, expected, tolerance)
    header = read_header(model)
    headers: dict[Path, ModelHeader] = {model: header}
    pairing = None
    if source is not None:
        other = headers[source] = read_onnx_header(source, "--source takes the ONNX file behind the model.")
        if source != model:
            pairing = pair_signatures(header.inputs, header.outputs, other.inputs, other.outputs)
    source = source or model
    source_header = headers[source]

    samples = () if inputs is None else tuple(within_limit(interface.stream(inputs, header.inputs, images)))
    reference = Reference(samples, (), choose_tolerance(headers, tolerance, min_snr_db), generated=inputs is None)
    if expected is not None:
        return _with_expected(reference, read_expected(expected, header.outputs, images))
    lacks_litert = isinstance(source_header, TfliteHeader) and not has_litert()
    if lacks_litert or not isinstance(source_header, _Runnable):
        extra = f". {install_hint('litert')}" if lacks_litert else ""
        return replace(
            reference,
            inputs=samples or tuple(islice(generated_samples(header.inputs), 1)),
            skip_reason=f"the host cannot run {model.name}; "
            f"give the ONNX file behind it with --source, or --inputs with --expected{extra}",
        )

    run_source, specs = _runner(source, source_header, pairing, exact_integers), interface.fixed(header.inputs)

    def run(sample: Tensors) -> Tensors:
        return interface.outward(run_source(interface.inward(sample, specs)), header.outputs)

    if samples:
        reference = replace(reference, expected=tuple(map(run, samples)))
    else:
        narrowest = specs if pairing is None else interface.fixed(_narrowest(pairing))
        reference = _from_generated(reference, run, interface.specs(narrowest))
    if reference.expected and (cause := _randomness(source_header, run, reference)):
        reason = (
            f"{source.name} draws random numbers ({cause}); "
            "give --inputs and --expected for the outputs that do not vary"
        )
        return replace(reference, expected=(), skip_reason=reason)
    return reference


def _require_usable(inputs: Samples | None, expected: Samples | None, tolerance: float | None) -> None:
    if expected is not None and inputs is None:
        raise UsageError("--expected needs --inputs", hint="Give the samples that those outputs belong to.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError(
            f"--tolerance is {tolerance}", hint="Give a share of the largest expected value, such as 0.01."
        )


def _with_expected(reference: Reference, expected: Sequence[Tensors]) -> Reference:
    if len(expected) != len(reference.inputs):
        raise InvalidInputError(
            f"--inputs holds {len(reference.inputs)} sample(s), but --expected holds {len(expected)}",
            hint="Give one set of outputs for each sample, in the same order.",
        )
    return replace(reference, expected=tuple(expected))


def _runner(source: Path, header: _Runnable, pairing: Pairing | None, exact_integers: bool) -> _Run:
    # With optimization off, a quantized model is computed in floats and rounds unlike any device.
    session = load_on_host(source, optimize=is_quantized(header), exact_integers=exact_integers)
    if pairing is None:
        return session.run
    return lambda sample: pairing.from_source(session.run(pairing.to_source(sample)))


def _narrowest(pairing: Pairing) -> list[TensorSpec]:
    """The model's inputs, with the sizes that only the source fixes."""
    specs = []
    for own, source in pairing.inputs:
        shape = own.shape if own.shape is not None else source.shape
        if shape and source.shape and len(shape) == len(source.shape):
            shape = tuple(
                theirs if isinstance(theirs, int) and not isinstance(ours, int) else ours
                for ours, theirs in zip(shape, source.shape, strict=True)
            )
        specs.append(replace(own, shape=shape))
    return specs


def _candidates(specs: Sequence[TensorSpec]) -> Iterator[Tensors]:
    both = zip(generated_samples(specs), generated_samples(specs, positive=True), strict=True)
    return chain.from_iterable(both)


def _from_generated(blank: Reference, run: _Run, specs: Sequence[TensorSpec]) -> Reference:
    """The first candidate that puts every output to the test, or else the one that comes closest."""
    best = replace(blank, skip_reason=f"inputs of this type or size are not generated; {_GIVE_INPUTS}")
    best_count = -1
    for attempt, sample in enumerate(_candidates(specs)):
        try:
            outputs = run(sample)
        except (InvalidInputError, OutOfMemoryError) as error:
            if attempt == 0:
                reason = f"the generated samples do not suit the model; {_GIVE_INPUTS} ({error.message})"
                best = replace(blank, skip_reason=reason)
            continue
        count = sum(map(_proves_something, outputs.values()))
        if count > best_count:
            best, best_count = replace(blank, inputs=(sample,), expected=(outputs,)), count
        if count == len(outputs):
            break
    if best_count == 0:
        reason = f"generated samples give only NaN, infinite or empty outputs; {_GIVE_INPUTS}"
        return replace(best, expected=(), skip_reason=reason)
    return best


def _proves_something(output: Array) -> bool:
    return bool(np.isfinite(output).any() if output.dtype.kind == "f" else output.size)


def _randomness(header: _Runnable, run: _Run, reference: Reference) -> str:
    """The operators that make the model's answers vary, if any."""

    def varies() -> bool:
        return bool(describe_failures(compare(run(reference.inputs[0]), reference.expected[0], reference.tolerance)))

    if isinstance(header, TfliteHeader):
        return "or keeps state between runs" if varies() else ""
    if names := random_operators(header):
        return ", ".join(names)
    # Dropout is random only in training mode, which a computed tensor may switch on.
    return "Dropout in training mode" if "Dropout" in header.operators and varies() else ""
