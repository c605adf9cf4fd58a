"""The compiler's flags, which `compile`, `push` and `publish` share."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from edgehaul.compiler import CompileOptions
from edgehaul_core.errors import UsageError

T = TypeVar("T")
_DEFAULTS = CompileOptions()
_SIZES = r"\d{1,10}(?:\s*[,xX]\s*\d{1,10})*"


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


InputShapes = Annotated[list[str] | None, _flag("x=1,3,224,224", "Fix an input's shape; repeatable.")]


def options_as_given(
    target: Annotated[list[str] | None, _flag("T,...", "Targets, in order of preference, such as opencl,arm.")] = None,
    opset: Annotated[int | None, _flag("N", "Convert to this opset.")] = None,
    input_shape: InputShapes = None,
    layout: Annotated[str, _flag("nchw|nhwc", "With nhwc, 4-D inputs and outputs have their channels last.")] = "nchw",
    train_model: Annotated[bool, typer.Option("--train-model", help="Keep the graph unfused.")] = False,
    quantize: Annotated[str | None, _flag("static|dynamic|weights|fp16", "Lower the precision.")] = None,
    calibration: Annotated[Path | None, _flag("S", "Samples from which static int8 takes its ranges.")] = None,
    calibration_ranges: Annotated[str, _flag("minmax|percentile", "How ranges are found.")] = "minmax",
    calibration_percentile: Annotated[float, _flag("X", "The share kept.")] = _DEFAULTS.calibration_percentile,
    min_snr_db: Annotated[float | None, _flag("X", "The budget of a quantized model; 26 by default.")] = None,
    weight_bits: Annotated[int, _flag("N", "For --quantize weights: 2 to 8.")] = _DEFAULTS.weight_bits,
    min_weight_size: Annotated[int, _flag("N", "Smaller weights stay in float.")] = _DEFAULTS.min_weight_size,
    min_weight_channels: Annotated[int, _flag("N", "As do those with fewer channels.")] = _DEFAULTS.min_weight_channels,
    prefer_int8: Annotated[bool, typer.Option("--prefer-int8", help="Use int8 where it runs and passes.")] = False,
    soc: Annotated[str | None, _flag("CHIP", "For an .om: the chip, if no device names it.")] = None,
    precision_mode: Annotated[str | None, _flag("MODE", "For an .om: atc's mode; force_fp16 by default.")] = None,
    dynamic_batch_size: Annotated[str | None, _flag("1,2,4", "For an .om: the batches that it takes.")] = None,
    dynamic_image_size: Annotated[list[str] | None, _flag("H,W", "For an .om: one image size; repeatable.")] = None,
    dynamic_dims: Annotated[list[str] | None, _flag("N,...", "For an .om: one set of free sizes; repeatable.")] = None,
    aipp: Annotated[Path | None, _flag("FILE", "For an .om: the chip's image preprocessing.")] = None,
    atc_timeout: Annotated[float, _flag("SECONDS", "Stop atc after this long.")] = _DEFAULTS.atc_timeout_s,
) -> CompileOptions:
    batches = [] if dynamic_batch_size is None else [dynamic_batch_size]
    return CompileOptions(
        targets=[name for names in target or () for name in names.split(",")],
        opset=opset,
        input_shapes=parse_shapes(input_shape or []),
        layout=layout,
        train_model=train_model,
        quantize=quantize,
        calibration=calibration,
        calibration_ranges=calibration_ranges,
        calibration_percentile=calibration_percentile,
        min_snr_db=min_snr_db,
        weight_bits=weight_bits,
        min_weight_size=min_weight_size,
        min_weight_channels=min_weight_channels,
        prefer_int8=prefer_int8,
        soc=soc,
        precision_mode=precision_mode,
        dynamic_batch_size=[size for gear in _gears("--dynamic-batch-size", batches) for size in gear],
        dynamic_image_size=_gears("--dynamic-image-size", dynamic_image_size or []),
        dynamic_dims=_gears("--dynamic-dims", dynamic_dims or []),
        aipp=aipp,
        atc_timeout_s=atc_timeout,
    )


def flags_for(keyword: str, make: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """A decorator that replaces a command's `keyword` with the flags from which `make` makes its value."""

    def decorate(command: Callable[..., T]) -> Callable[..., T]:
        own, flags = inspect.signature(command), inspect.signature(make).parameters

        @wraps(command)
        def with_flags(**arguments: Any) -> T:
            value = make(**{name: arguments.pop(name) for name in flags})
            return command(**{keyword: value}, **arguments)

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, given in own.parameters.items()
            for parameter in (flags.values() if name == keyword else [given])
        ]
        with_flags.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


@flags_for("given", options_as_given)
def _options(*, given: CompileOptions) -> CompileOptions:
    return given.validated()


def with_compile_flags(command: Callable[..., T]) -> Callable[..., T]:
    """Replaces the command's keyword `compiling: CompileOptions` with the flags that make one."""
    return flags_for("compiling", _options)(command)


def _gears(flag: str, texts: list[str]) -> list[tuple[int, ...]]:
    """Gears come in a flag each, or as atc writes them, with semicolons."""
    gears = [gear.strip() for text in texts for gear in text.split(";")]
    for gear in gears:
        if not re.fullmatch(_SIZES, gear):
            raise UsageError(f"{flag} has the gear {gear!r}", hint="Write whole numbers with commas between them.")
    return [tuple(map(int, re.split("[,xX]", gear))) for gear in gears]


def parse_shapes(texts: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        found = re.fullmatch(rf"\s*(.+?)\s*=\s*({_SIZES})\s*", text)
        if found is None or "=" in found[1]:
            raise UsageError(f"--input-shape is {text!r}", hint="Write NAME=1,3,224,224, with one flag for each input.")
        if found[1] in shapes:
            raise UsageError(f"--input-shape names {found[1]!r} twice")
        shapes[found[1]] = tuple(map(int, re.split("[,xX]", found[2])))
    return shapes
