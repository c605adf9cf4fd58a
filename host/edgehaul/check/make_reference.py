"""Makes a model's reference: chooses samples, and takes expected outputs from the source model or the user's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from edgehaul.check.bounds.lists import listing
from edgehaul.check.framework import FrameworkModel
from edgehaul.check.host_runtime import has_litert, read_onnx_header
from edgehaul.check.interface import UNCHANGED, Interface, Run
from edgehaul.check.picture_range import read_picture_range
from edgehaul.check.precision import Precision, precision_of
from edgehaul.check.quantized_samples import samples_for_quantized
from edgehaul.check.reference import GIVE_INPUTS, Evidence, Reference
from edgehaul.check.reference_model import ReferenceModel, blank_like
from edgehaul.check.sample_search import SampleSearch
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples, generated_samples, read_expected, within_limit
from edgehaul.samples.load import load_samples
from edgehaul_core.ascend.aipp import dynamic_aipp, scaled_on_chip
from edgehaul_core.ascend.pairing import pair_with_source
from edgehaul_core.comparison import describe_failures
from edgehaul_core.errors import CompileError, EdgehaulError, InvalidInputError, UsageError
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.runtimes.packages import install_hint
from edgehaul_core.tensors import Tensors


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
    framework: FrameworkModel | None = None,
) -> Reference:
    """Return the reference for `model`: `expected` if given, or else the outputs of `source` on the host.

    Its tensors match the compiled model's `interface`. An ONNX or LiteRT model is its own source by default. Raises
    UnsupportedModelError if the source's inputs and outputs differ from the model's, and the errors of `OrtSession` if
    the source must run and cannot.

    The `framework` that `model` was exported from is its source by default. Raises CompileError if the two disagree.
    """
    if expected is not None and inputs is None:
        raise UsageError("--expected needs --inputs", hint="Give the samples that those outputs belong to.")
    header = _as_the_samples_name_it(read_header(model), inputs)
    images = scaled_on_chip(header, images) if dynamic_aipp(header) else images
    headers, pairing = {model: header}, None
    if source is not None:
        other = headers[source] = read_onnx_header(source, "--source takes the ONNX file behind the model.")
        if source != model:
            pairing = pair_with_source(header, other.inputs, other.outputs, images)
    origin = ReferenceModel(source or model, headers[source or model], header, pairing, interface, exact_integers)
    if source is None:
        origin = replace(origin, framework=framework)
    precision = precision_of(headers, tolerance, min_snr_db)
    samples = () if inputs is None else tuple(within_limit(interface.stream(inputs, header.inputs, images)))
    if expected is not None:
        given = read_expected(expected, interface.specs(header.outputs), images)
        return _from_answers(origin, samples, given, precision)
    unchecked = Reference(samples, (), precision, generated=inputs is None)
    if obstacle := _obstacle(origin):
        samples = samples or tuple(islice(generated_samples(origin.input_specs), 1))
        return replace(unchecked, inputs=samples, skip_reason=obstacle)
    run = origin.load()
    if samples:
        answers = origin.answers(run, samples)
    else:
        search = _search(origin, run)
        if picture_range := read_picture_range(model, header):
            candidates = search.choose((picture_range.low, picture_range.high))
        elif precision.needs_real_samples and header.is_quantized():
            quantized = ReferenceModel(model, header, header, None, interface)
            precision, candidates = samples_for_quantized(search, quantized, precision)
        else:
            candidates = search.choose()
        if not candidates:
            reason = f"the generated samples do not suit the model; {GIVE_INPUTS} ({search.rejection})"
            unmade = f"inputs of this type or size are not generated; {GIVE_INPUTS}"
            return replace(unchecked, skip_reason=reason if search.rejection else unmade)
        samples = tuple(each.inputs for each in candidates)
        answers = origin.answers(run, samples) if origin.header.keeps_state() else [each.outputs for each in candidates]
    if operators := ", ".join(origin.header.random_operators()):
        return replace(unchecked, inputs=samples[:1], skip_reason=_random_reason(origin, operators))
    reference = _evidence(origin, run, samples, answers, answers, generated=inputs is None).reference(precision)
    if cause := _hidden_randomness(origin, run, reference):
        return replace(unchecked, inputs=samples[:1], skip_reason=_random_reason(origin, cause))
    _require_faithful_export(origin, reference)
    return reference


def reference_on(
    origin: ReferenceModel, samples: Sequence[Tensors], precision: Precision, *, generated: bool
) -> Reference:
    """Return the reference from running `origin` on samples that are already chosen."""
    answers = origin.answers(run := origin.load(), samples)
    return _evidence(origin, run, samples, answers, answers, generated=generated).reference(precision)


def _search(origin: ReferenceModel, run: Run) -> SampleSearch:
    """A framework may limit its free sizes to ones that the search does not try. Its own example then gives them."""
    search = SampleSearch(origin.input_specs, run, origin.traits)
    if search.shapes is None and origin.framework:
        shapes = {**origin.framework.example_shapes(), **origin.interface.input_shapes}
        example = replace(origin, interface=replace(origin.interface, input_shapes=shapes))
        return SampleSearch(example.input_specs, run, origin.traits)
    return search


def _require_faithful_export(origin: ReferenceModel, reference: Reference) -> None:
    """Compare the export with its framework here, so that its fault is not blamed on a pass or on the device."""
    if origin.framework is None:
        return
    run = replace(origin, framework=None).load()
    try:
        fault = describe_failures(reference.judge(map(run, reference.inputs)))
    except InvalidInputError as error:
        fault = error.message
    if fault:
        raise CompileError(
            f"the ONNX export of {origin.framework.path.name} does not compute what the original does: {fault}",
            hint="Call model.eval() before exporting. Otherwise an operator is exported wrongly: rewrite it, or "
            "accept the difference with --tolerance.",
        )


def _as_the_samples_name_it(header: ModelHeader, inputs: Samples | None) -> ModelHeader:
    """Samples for a `.tflite` may use its tensors' names in place of its signature's."""
    if inputs is not None and (renamed := header.under_other_names()):
        first = next(load_samples(inputs)).content
        names = set(first) if isinstance(first, Mapping) else set()
        if names == {spec.name for spec in renamed.inputs} != {spec.name for spec in header.inputs}:
            return renamed
    return header


def _obstacle(origin: ReferenceModel) -> str | None:
    """Return the reason why the host cannot run the source model, or None if it can."""
    backend = origin.header.host_backend()
    lacks_litert = backend == "litert" and not has_litert()
    if backend and not lacks_litert:
        return None
    extra = f". {install_hint('litert')}" if lacks_litert else ""
    fix = "give the ONNX file behind it with --source, or --inputs with --expected"
    return f"the host cannot run {origin.path.name}; {fix}{extra}"


def _from_answers(
    origin: ReferenceModel, samples: Sequence[Tensors], given: Sequence[Tensors], precision: Precision
) -> Reference:
    """Build a reference from the user's expected outputs. The source model, if it runs, only measures the noise."""
    if len(given) != len(samples):
        raise InvalidInputError(
            f"--inputs holds {len(samples)} sample(s), but --expected holds {len(given)}",
            hint="Give one set of outputs for each sample, in the same order.",
        )
    precision, given = replace(precision, stored_answers=True), origin.without_padding(given)
    with suppress(EdgehaulError):
        if not (_obstacle(origin) or origin.header.is_quantized()):
            own = origin.answers(run := origin.load(), samples)
            if all(
                ours[name].shape == theirs[name].shape
                for ours, theirs in zip(own, given, strict=True)
                for name in theirs
            ):
                return _evidence(origin, run, samples, given, own, generated=False).reference(precision)
    return Evidence.without_noise(samples, given, origin.traits, generated=False).reference(precision)


def _evidence(
    origin: ReferenceModel,
    run: Run,
    samples: Sequence[Tensors],
    expected: Sequence[Tensors],
    own: Sequence[Tensors],
    *,
    generated: bool,
) -> Evidence:
    """`own` are the source model's outputs. They are also the `expected` ones, unless the user gave those."""
    listings = [listing(*pair, origin.traits) for pair in zip(samples, own, strict=True)]
    noise = origin.own_noise(run, samples, own, listings)
    measure = partial(origin.half_noise, samples=samples, exact=own, lists=listings)
    blank: Tensors = {}
    if (len(samples) == 1 or not generated) and (zeros := blank_like(samples[0])):
        with suppress(EdgehaulError):
            (blank,) = origin.answers(run, [zeros])
    return Evidence(samples, expected, generated, origin.traits, listings, noise, measure, blank)


def _hidden_randomness(origin: ReferenceModel, run: Run, reference: Reference) -> str | None:
    """Detect randomness by running a sample again. A computed tensor may put Dropout in training mode."""
    header = origin.header
    has_dropout = "Dropout" in (header.onnx_operators() or ())
    if not (has_dropout or header.keeps_state()):
        return None
    again = origin.answers(run, reference.inputs[:1])[0]
    if all(
        np.array_equal(again[name], array, array.dtype.kind == "f") for name, array in reference.expected[0].items()
    ):
        return None
    return "Dropout in training mode" if has_dropout else "a random operator"


def _random_reason(origin: ReferenceModel, cause: str) -> str:
    fix = "give --inputs and --expected for the outputs that do not vary"
    if origin.framework:
        return f"{origin.framework.path.name} draws random numbers ({cause}); export it in eval() mode, or {fix}"
    return f"{origin.path.name} draws random numbers ({cause}); {fix}"
