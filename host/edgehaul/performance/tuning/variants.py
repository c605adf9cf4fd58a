"""Building the variants of one model on the host, with the compiler's quantizer."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.quantization import fp16, static, uncalibrated
from edgehaul.compiler.quantization.calibration import Range, Value
from edgehaul.compiler.quantization.editor import QuantizableNode, QuantizationPlan
from edgehaul.compiler.quantization.layers import find_layers
from edgehaul.compiler.quantization.mixed_precision import MixedPrecisionSearch, places
from edgehaul.compiler.quantization.quantizer import prepared
from edgehaul.compiler.quantization.schemes import SAFE_WEIGHT_BITS, Scheme, scheme_for
from edgehaul.compiler.targets import X86, Target
from edgehaul.performance.tuning.report import ORIGINAL
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.manifest import RunOptions
from edgehaul_core.tensors import Tensors

STATIC, DYNAMIC, FP16 = "static", "dynamic", "fp16"
_OPERATORS = {"Conv": ("Conv",), "MatMul": ("MatMul", "Gemm")}


@dataclass(frozen=True)
class TuningVariant:
    """An ONNX model's files, the model last, and how to run it. A `lossy` one computes less exactly than its source.

    `precision_mode` is for the vendor's compiler that builds it.
    """

    name: str
    files: tuple[Path, ...]
    run: RunOptions = field(default_factory=RunOptions)
    lossy: bool = False
    kept_in_float: tuple[str, ...] = ()
    backend: str = "cpu"
    method: str | None = None
    precision_mode: str | None = None


@dataclass(frozen=True)
class VariantRecipe:
    """How to lower the precision. `only` is a key of `_OPERATORS`."""

    method: str
    scheme: Scheme
    ranges: str = "minmax"
    per_channel: bool = True
    only: str | None = None


class VariantBuilder:
    """`onnx_model` is the float model. `reference` has the one sample by which layers are ranked."""

    def __init__(
        self,
        onnx_model: OnnxModel,
        config: CompileConfig,
        reference: Reference,
        calibration: Callable[[], Iterator[Tensors]] | None,
        scratch: Path,
    ) -> None:
        self._onnx_model, self._config, self._reference = onnx_model.copy().spilled(scratch), config, reference
        self._calibration, self._scratch = calibration, scratch
        self._operators = {"Conv" if layer.is_conv else "MatMul" for layer in find_layers(onnx_model)}
        self._source: tuple[str, OnnxModel] | None = None
        self._ranges: dict[str, dict[Value, Range]] = {}

    def recipes(self, target: Target) -> list[VariantRecipe]:
        """One recipe for each method that suits the model and the target, the most promising first."""
        spec = BACKENDS[str(target.backend)]
        if spec.vendor_compiler:
            return []
        methods = [STATIC] if self._operators and self._calibration else []
        # ConvInteger is several times slower than Conv.
        if "MatMul" in self._operators and spec.dynamic_int8:
            methods.insert(len(methods) if "Conv" in self._operators else 0, DYNAMIC)
        if not spec.int8:
            methods.insert(0, FP16)
        elif spec.dynamic_int8 and target.machine != X86:
            methods.append(FP16)  # The other runtimes for a CPU take float16 as a run option, and x86 only casts it.
        return [VariantRecipe(method, scheme_for(target)) for method in methods]

    def more_exact(self, recipe: VariantRecipe) -> list[VariantRecipe]:
        """Recipes that should be as fast as `recipe`, and may be more accurate."""
        others = []
        if recipe.method != FP16 and self._config.target.machine == X86 and not recipe.scheme.symmetric:
            # Whether 8 bits saturate depends on the processor and on the weights, so the device decides.
            bits = SAFE_WEIGHT_BITS if recipe.scheme.weight_bits == 8 else 8
            others.append(replace(recipe, scheme=replace(recipe.scheme, weight_bits=bits)))
        return [*others, replace(recipe, ranges="percentile")] if recipe.method == STATIC else others

    def maybe_faster(self, recipe: VariantRecipe) -> list[VariantRecipe]:
        """Recipes that the device may have better kernels for."""
        if recipe.method != STATIC:
            return []
        others = [replace(recipe, only=name) for name in _OPERATORS] if len(self._operators) > 1 else []
        if not recipe.scheme.symmetric:
            others.append(replace(recipe, scheme=replace(recipe.scheme, signed=not recipe.scheme.signed)))
        return [*others, replace(recipe, per_channel=False)] if "Conv" in self._operators else others

    def plan(self, recipe: VariantRecipe) -> QuantizationPlan:
        """Raises CompileError if the model cannot be brought to the opset that the method needs."""
        options = replace(self._config.options, quantize=recipe.method, calibration_ranges=recipe.ranges)
        if self._source is None or self._source[0] != recipe.method:
            self._source = (
                recipe.method,
                prepared(self._onnx_model, replace(self._config, options=options), recipe.method),
            )
        source, probe = self._source[1], self._scratch / "probe.onnx"
        if recipe.method == FP16:
            return fp16.plan(source, self._reference.inputs, probe)
        if recipe.method == DYNAMIC:
            plan = uncalibrated.plan_dynamic(source, recipe.scheme)
        else:
            assert self._calibration is not None
            if recipe.ranges not in self._ranges:
                self._ranges[recipe.ranges] = static.calibrate(source, options, self._calibration, probe)
            plan = static.plan(source, options, recipe.scheme, self._ranges[recipe.ranges], recipe.per_channel)
        plan = replace(plan, scheme=f"{recipe.method} {plan.scheme}")
        if recipe.only is None:
            return plan
        nodes = [node for node in plan.nodes if node.op in _OPERATORS[recipe.only]]
        return replace(plan, scheme=f"{plan.scheme}, {recipe.only} only", nodes=nodes)

    def ranked(self, plan: QuantizationPlan, in_time: Callable[[], bool]) -> list[QuantizableNode]:
        """The plan's nodes in order of rising noise per gain."""
        return MixedPrecisionSearch(plan, self._reference, self._scratch / "trial.onnx").ranked(in_time)

    def build(self, plan: QuantizationPlan, nodes: Sequence[QuantizableNode], base: TuningVariant) -> TuningVariant:
        """`base` has the back end, the run options and the method."""
        chosen = places(nodes)
        kept = [node.name for node in plan.nodes if node.place not in chosen]
        files = plan.build(chosen).write(Path(tempfile.mkdtemp(dir=self._scratch), "main.onnx"))
        name = f"{plan.scheme}, {len(kept)} of {len(plan.nodes)} in float" if kept else plan.scheme
        name = name if base.name == ORIGINAL else f"{base.name}, {name}"
        return replace(base, name=name, files=tuple(files), lossy=True, kept_in_float=(*plan.kept_in_float, *kept))
