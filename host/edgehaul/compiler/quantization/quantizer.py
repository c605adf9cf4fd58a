"""Quantizing a model within its budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.common.progress import OnProgress, Progress, silent
from edgehaul.compiler import passes
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import FREE_WEIGHTS_IR_VERSION, remove_where, standard_opset
from edgehaul.compiler.opsets import convert_opset, inline_functions, ir_version_of
from edgehaul.compiler.quantization import fp16, static, uncalibrated
from edgehaul.compiler.quantization.accuracy_search import AccuracySearch
from edgehaul.compiler.quantization.editor import QuantizationPlan
from edgehaul.compiler.quantization.layers import PER_CHANNEL_OPSET, find_layers
from edgehaul.compiler.quantization.mixed_precision import MixedPrecisionSearch, OnTrial, places
from edgehaul.compiler.quantization.report import LayerLoss, QuantizationReport
from edgehaul.compiler.quantization.schemes import SAFE_WEIGHT_BITS, Scheme, scheme_for
from edgehaul.compiler.report import TUNING_KEY
from edgehaul.samples.labelled.budget import AccuracyJudge
from edgehaul_core.errors import CompileError, UnsupportedModelError, UsageError
from edgehaul_core.formats import read_header
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN
from edgehaul_core.tensors import Tensors

QUANTIZING = "quantizing"
_Samples = Callable[[], Iterator[Tensors]]
_OPSETS = {"static": (PER_CHANNEL_OPSET, 10), "dynamic": (11,), "weights": (PER_CHANNEL_OPSET, 10)}
"""For each integer method, the opsets to try in order: the preferred one first, and the minimum last."""
_REVEALING = ("remove-weight-inputs", "fold-constants", "remove-dead-code")


def quantize(
    onnx_model: OnnxModel,
    config: CompileConfig,
    reference: Reference,
    calibration: _Samples | None,
    scratch: Path,
    judge: AccuracyJudge[Path] | None = None,
    on_progress: OnProgress = silent,
) -> tuple[OnnxModel, QuantizationReport]:
    """Return a quantized copy of `onnx_model` that matches the expected outputs of `reference`, if it has any.

    With a `judge`, it must also keep its accuracy.
    Raises CompileError if no quantized model does, and UnsupportedModelError if the model is already quantized.
    """
    method = config.options.quantize
    if method is None or (method == "static" and calibration is None):
        raise UsageError("quantization needs a method, and static quantization needs calibration samples")
    trials = count(1)

    def on_trial(quantized: int, quantizable: int) -> None:
        on_progress(Progress(QUANTIZING, detail=f"trial {next(trials)}, with {quantized} of {quantizable} nodes"))

    on_progress(Progress(QUANTIZING, detail="measuring ranges" if method in ("static", "fp16") else ""))
    onnx_model = onnx_model.copy().spilled(scratch)
    _require_float(onnx_model, scratch / "probe.onnx")
    source = prepared(onnx_model, config, method).spilled(scratch)
    by_accuracy = judge and AccuracySearch(onnx_model, judge, scratch / "judged.onnx")
    plan, *fallbacks = _plans(source, config, reference, calibration or (lambda: iter(())), scratch / "probe.onnx")
    chosen = list(plan.nodes)
    losses: tuple[LayerLoss, ...] = ()
    warnings, accuracy = [], None
    if chosen and reference.expected:
        search = _best_search([plan, *fallbacks], reference, scratch / "trial.onnx", on_trial)
        plan, chosen = search.plan, search.choose()
        if not chosen and method != "fp16":
            raise CompileError(
                f"no {method} quantization meets the budget; at best, {search.best_failure()}",
                hint="Lower --min-snr-db, give samples like the real inputs, or try another --quantize method.",
            )
        if chosen and by_accuracy:
            on_progress(Progress(QUANTIZING, detail="measuring accuracy"))
            chosen, accuracy = by_accuracy.choose(search, chosen)
        losses = search.worst_layers()
    elif chosen:
        warnings.append("nothing could be compared, so the accuracy budget was not checked")
    if not chosen and method != "fp16":
        raise _nothing_to_quantize(method, plan.warnings)
    if not chosen:
        warnings.append("no node could be converted to float16, so the model is unchanged")
    elif method in ("static", "dynamic") and config.target.name and not config.target.int8:
        warnings.append(f"the target {config.target.name} is not known to compute in int8, so this may be no faster")
    kept = places(plan.nodes) - places(chosen)
    report = QuantizationReport(
        method,
        plan.scheme,
        len(chosen),
        (*plan.kept_in_float, *(node.name for node in plan.nodes if node.place in kept)),
        losses,
        (*plan.warnings, *warnings),
        accuracy,
    )
    return plan.build(places(chosen)) if chosen else onnx_model.copy(), report


def _require_float(onnx_model: OnnxModel, path: Path) -> None:
    files = onnx_model.copy().write_draft(path)
    header = read_header(path)
    for file in files:
        file.unlink()
    if header.is_quantized():
        raise UnsupportedModelError(
            "the model is already quantized",
            hint="Quantize the float model that it was made from, or leave out --quantize.",
        )


def prepared(onnx_model: OnnxModel, config: CompileConfig, method: str) -> OnnxModel:
    """A copy with functions inlined and constants folded into initializers, at the opset that suits the method."""
    if (config.target.max_ir_version or FREE_WEIGHTS_IR_VERSION) < FREE_WEIGHTS_IR_VERSION:
        raise CompileError(f"quantization needs IR version {FREE_WEIGHTS_IR_VERSION}, which the target does not load")
    source = onnx_model.copy()
    # Tuning results do not apply to another precision.
    remove_where(source.model.metadata_props, lambda entry: entry.key == TUNING_KEY)
    if source.model.functions:
        inline_functions(source)
    for step in (*passes.FIRST, *passes.REPEATED):
        if step.name in _REVEALING and step.name not in config.left_out:
            step.run(source, config)
    if method == "fp16":
        return source
    if not any(find_layers(source)):
        raise _nothing_to_quantize(method, ())
    packs = method == "weights" and config.options.weight_bits <= 4
    return _raised(source, config, (uncalibrated.INT4_OPSET,) * packs + _OPSETS[method])


def _raised(source: OnnxModel, config: CompileConfig, opsets: tuple[int, ...]) -> OnnxModel:
    obstacle = ""
    for opset in opsets:
        ir_version = ir_version_of(opset)
        if obstacle := _limit_below(config, opset, ir_version):
            continue
        raised = source.copy()
        try:
            if standard_opset(source.model) < opset:
                convert_opset(raised, opset)
        except (CompileError, UnsupportedModelError) as error:
            obstacle = error.message
            continue
        raised.model.ir_version = max(raised.model.ir_version, ir_version)
        return raised
    raise CompileError(
        f"{config.options.quantize} quantization needs opset {opsets[-1]}, but {obstacle}",
        hint="Allow a newer opset, or use --quantize fp16.",
    )


def _limit_below(config: CompileConfig, opset: int, ir_version: int) -> str:
    limits = (
        (config.options.opset, opset, "--opset is"),
        (config.target.max_opsets.get(DEFAULT_DOMAIN), opset, "the target's newest opset is"),
        (config.target.max_ir_version, ir_version, "the target's newest IR version is"),
    )
    return next((f"{words} {limit}" for limit, needed, words in limits if limit and limit < needed), "")


def _plans(
    source: OnnxModel, config: CompileConfig, reference: Reference, calibration: _Samples, probe: Path
) -> list[QuantizationPlan]:
    """The plan that suits the target, and any to fall back on."""
    options = config.options
    if options.quantize == "fp16":
        return [fp16.plan(source, reference.inputs, probe)]
    if options.quantize == "weights":
        return [uncalibrated.plan_weights(source, options)]
    schemes: list[Scheme] = [scheme_for(config.target)]
    if schemes[0].weight_bits > SAFE_WEIGHT_BITS:
        # The host's CPU may saturate where the target's does not, and the model must pass on the host too.
        schemes.append(replace(schemes[0], weight_bits=SAFE_WEIGHT_BITS))
    if options.quantize == "dynamic":
        return [uncalibrated.plan_dynamic(source, scheme) for scheme in schemes]
    ranges = static.calibrate(source, options, calibration, probe)
    return [static.plan(source, options, scheme, ranges) for scheme in schemes]


def _best_search(
    plans: list[QuantizationPlan], reference: Reference, path: Path, on_trial: OnTrial
) -> MixedPrecisionSearch:
    first, *others = searches = [MixedPrecisionSearch(plan, reference, path, on_trial) for plan in plans]
    if not others or first.outcome(first.plan.nodes).has_margin:
        return first
    return min(searches, key=lambda search: search.outcome(search.plan.nodes).bound_share)


def _nothing_to_quantize(method: str, causes: tuple[str, ...]) -> CompileError:
    wanted = "no Conv, Gemm or MatMul with a finite float32 weight"
    if method == "weights":
        wanted += " that reaches --min-weight-size and --min-weight-channels"
    cause = "; ".join(causes) if method == "static" and causes else f"the model has {wanted}"
    return CompileError(f"nothing was quantized: {cause}", hint="Leave out --quantize, or try --quantize fp16.")
