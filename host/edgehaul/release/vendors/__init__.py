"""Vendors' compilers, which turn ONNX into a format for one chip. A back end's specification names its compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, TypeVar

from edgehaul.check import Reference
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.targets import Target
from edgehaul.release.device_context import DeviceContext, Toolchain
from edgehaul.release.model_files import ModelFiles
from edgehaul_core.backend_specs import BACKENDS, BUILT_IN, BackendSpec
from edgehaul_core.errors import BackendError, UsageError
from edgehaul_core.manifest import File

OwnToolchain = TypeVar("OwnToolchain", bound=Toolchain)
Job = TypeVar("Job")


@dataclass(frozen=True)
class BuildDevice:
    """The device that a model is built for, which may run the compiler itself. `upload` makes a stream to it."""

    context: DeviceContext
    backend: str
    upload: Callable[[Mapping[File, Path]], UploadStream] = UploadStream


def _unchanged(reference: Reference) -> Reference:
    return reference


@dataclass(frozen=True)
class VendorModel:
    """`in_own_names` gives `reference`, or another one of the source, the built model's tensor names and types.

    A simulator computes from `stand_in`.
    `check_hint` is what to try if the model fails its check on real hardware.
    """

    model: ModelFiles
    stand_in: ModelFiles | None
    report: CompileReport
    reference: Reference
    check_hint: str = ""
    in_own_names: Callable[[Reference], Reference] = _unchanged


class VendorCompiler(Protocol[OwnToolchain, Job]):
    """`name` is the program's, and `hardware` what users call its chips. A job is one model with its reference."""

    name: str
    hardware: str
    format: str
    keeps_interface: bool = False
    """Its models take and give their source's tensors, as `in_own_names` maps them, so the tuner can judge them."""

    def precision_modes(self, options: CompileOptions) -> Sequence[str]:
        """The values of `precision_mode` that a tuner should try beside `options`, the likeliest winner first."""
        return ()

    def given_flags(self, options: CompileOptions) -> list[str]:
        """The flags in `options` that only a vendor's compiler honours, and that this one does."""

    def without_options(self, options: CompileOptions, backend: str) -> CompileOptions:
        """`options` for another `backend`. Raises UnsupportedModelError if that would change the model's meaning."""

    def find_toolchain(self, options: CompileOptions, device: BuildDevice | None) -> OwnToolchain:
        """Choose the chip, and the copy of the compiler that builds for it."""

    def prepare(self, model: Path, options: CompileOptions, reference_inputs: dict[str, Any]) -> Job:
        """Run the reference. `reference_inputs` are the keywords of `make_reference`."""

    def skip_reason(self, job: Job) -> str:
        """Why the device's check will be skipped, if it will."""

    def build(self, job: Job, toolchain: OwnToolchain, folder: Path, cache: Cache | None) -> VendorModel:
        """Build for a release. The results stay in the temporary `folder`."""

    def compile(
        self,
        model: Path,
        options: CompileOptions,
        reference_inputs: dict[str, Any],
        toolchain: OwnToolchain,
        output: Path,
        cache: Cache | None,
    ) -> CompileReport:
        """Build for `deploy compile`, and write the model to `output`."""


AnyCompiler = VendorCompiler[Any, Any]


def compiler_of(backend: str | None) -> AnyCompiler | None:
    return next(iter(_compilers([BACKENDS[backend]] if backend else [])), None)


def compiler_for_suffix(suffix: str) -> AnyCompiler | None:
    """The compiler whose models have that file name suffix."""
    return next(iter(_compilers(spec for spec in BACKENDS.values() if suffix.lower() == f".{spec.formats[0]}")), None)


def built_in_compilers() -> list[AnyCompiler]:
    """Only these can have options, because a plug-in adds none."""
    return _compilers(BUILT_IN.values())


def portable_options(options: CompileOptions, backend: str) -> CompileOptions:
    """`options` for a back end with no vendor's compiler, such as the `cpu` of `--target ascend,cpu`."""
    for compiler in built_in_compilers():
        options = compiler.without_options(options, backend)
    return options


def require_flags_used(options: CompileOptions, targets: Sequence[Target]) -> None:
    """Refuse the flags of a vendor's compiler that none of `targets` uses."""
    backends = [str(target.backend) for target in targets]
    unused, owners = unused_flags(options, _compilers(BACKENDS[name] for name in backends))
    if unused:
        hardware = " or ".join(owner.hardware for owner in owners)
        raise UsageError(
            f"{', '.join(unused)} is for {hardware}, and the back end is {', '.join(backends)}",
            hint=f"Leave it out, or choose a device with {hardware} hardware.",
        )


def unused_flags(options: CompileOptions, used: Iterable[AnyCompiler]) -> tuple[list[str], list[AnyCompiler]]:
    """Vendors' flags that none of the `used` compilers honours, and the compilers that honour all of those."""
    honoured = {flag for compiler in used for flag in compiler.given_flags(options)}
    given = [(compiler, compiler.given_flags(options)) for compiler in built_in_compilers()]
    unused = next(filter(None, ([flag for flag in flags if flag not in honoured] for _, flags in given)), [])
    return unused, [compiler for compiler, flags in given if set(unused) <= set(flags)]


def _compilers(specs: Iterable[BackendSpec]) -> list[AnyCompiler]:
    try:
        return [resolve_name(name) for name in dict.fromkeys(spec.vendor_compiler for spec in specs) if name]
    except (ImportError, AttributeError) as error:
        raise BackendError(
            f"a back end's compiler cannot be loaded: {error}", hint="Upgrade or uninstall the plug-in that names it."
        ) from error
