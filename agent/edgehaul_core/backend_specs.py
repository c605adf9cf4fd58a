"""One specification for each back end. Host and agent derive everything that they know of back ends from these."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

from edgehaul_core.ascend.chips import same_family
from edgehaul_core.errors import BackendError
from edgehaul_core.rockchip.chips import runs_on
from edgehaul_core.rockchip.versions import GET_RUNTIME

if TYPE_CHECKING:
    from edgehaul_core.backend_plugins import Plugin

MACHINE_TARGETS = {"arm": "aarch64", "x86": "x86_64"}
"""Further targets of the `cpu` back end, each for one architecture."""


@dataclass(frozen=True)
class Library:
    """A wheel that `agent install` brings. The agent works with versions from `oldest`, and before `below`.

    `lacking` says what an optional one's absence costs. A `pure` one is Python alone, with no dependencies, and so
    fits every platform. `extra` is the extra of Edgehaul that installs it on a host. `imported_by` is the agent's
    module that imports it, where a plain import would send telemetry.

    A `standalone` one is sent without the dependencies that it declares. One with an `arm32_glibc` has wheels for
    32-bit ARM, from that version of glibc.
    """

    distribution: str
    module: str
    oldest: str
    debian: Optional[str] = None
    lacking: Optional[str] = None
    below: Optional[str] = None
    pure: bool = False
    extra: Optional[str] = None
    oldest_python: str = "3.9"
    oldest_numpy: str = "0"
    imported_by: Optional[str] = None
    standalone: bool = False
    arm32_glibc: Optional[str] = None

    @property
    def requirement(self) -> str:
        return f"{self.distribution}>={self.oldest}" + (f",<{self.below}" if self.below else "")


@dataclass(frozen=True)
class VendorBuild:
    """A build of ONNX Runtime that the user installs. A device that has its `provider` needs no other library."""

    provider: str
    description: str


def _inherited_environment() -> dict[str, str]:
    return dict(os.environ)


def _same_chip(built_for: str, on_device: str) -> bool:
    return built_for.casefold() == on_device.casefold()


@dataclass(frozen=True)
class BackendSpec:
    """What host and agent must know of a back end without importing its runtime."""

    name: str
    module: str
    """Implements `edgehaul_agent.backends.protocol.Backend`. Only a worker imports it."""
    formats: tuple[str, ...] = ("onnx",)
    default_for: tuple[str, ...] = ()
    """Formats that go to this back end when the device's own does not run them. Only for built-in back ends."""

    fused_conv: bool = False
    """The runtime has ONNX Runtime's FusedConv."""
    int8: bool = False
    """The runtime computes on 8-bit integers."""
    dynamic_int8: bool = False
    """It also gains from integer operators whose ranges are found at run time."""
    fast_math_type: str = "float16"
    """The type whose bounds apply under `--fast-math`. Those of float16 cover TF32."""
    fp16_type: str = "float16"
    """The same under `--fp16`. A runtime that also sums in float16 errs about as much as bfloat16 does."""
    symmetric_int8: bool = False
    """Its engine takes only zero points of 0, and only QuantizeLinear and DequantizeLinear."""
    often_faster_at: tuple[str, ...] = ()
    """Parts of the names of operators at which it often beats the other runtimes for a CPU. A profile points to it."""
    often_faster_on: Optional[str] = None
    """The architecture to which that is limited."""
    simulates: Optional[str] = None
    """The back end that this one stands in for."""
    vendor_compiler: Optional[str] = None
    """`module:name` of the `VendorCompiler` that builds the first of `formats` from ONNX. Only the host imports it."""
    converter: Optional[str] = None
    """`module:name` of the `Converter` that turns compiled ONNX into the first of `formats`. Only for the host."""
    chip_matches: Callable[[str, str], bool] = _same_chip
    """Whether a model that was built for the first chip runs on the second."""

    libraries: tuple[Library, ...] = ()
    vendor_build: Optional[VendorBuild] = None
    install_hint: Optional[str] = None
    """How to get a runtime that is neither a wheel nor a build of ONNX Runtime."""
    reported_versions: tuple[str, ...] = ()
    """Distributions besides `libraries` whose versions a device reports. Only for built-in back ends."""
    worker_environment: Callable[[], dict[str, str]] = _inherited_environment
    """A worker's whole environment. The loader reads its paths at exec, and a service has not read `.bashrc`."""
    chip_is_related: Optional[Callable[[str, str], bool]] = None
    """Whether the second chip loads a model for the first, with no promise that it runs right. The check decides."""

    def accepts_chip(self, built_for: str, on_device: str) -> bool:
        related = self.chip_is_related is not None and self.chip_is_related(built_for, on_device)
        return related or self.chip_matches(built_for, on_device)


def _ascend_environment() -> dict[str, str]:
    from edgehaul_core.ascend.toolkit import find_toolkit

    toolkit = find_toolkit()
    return toolkit.environment() if toolkit else dict(os.environ)


def _ncnn_environment() -> dict[str, str]:
    """OpenMP's threads spin for milliseconds after each layer, so two busy models can stall each other for seconds.

    These counts last about 10 microseconds. A turn of the loop takes longer on x86, where it has a pause instruction.
    """
    return {"GOMP_SPINCOUNT": "500" if os.uname().machine == "x86_64" else "10000", **os.environ}


_NVIDIA_BUILD = "NVIDIA's build of ONNX Runtime (onnxruntime-gpu; on a Jetson, the wheel for its JetPack)"
_AMD_BUILD = "AMD's build of ONNX Runtime (onnxruntime-migraphx, for the device's ROCm)"
_ATC = "edgehaul.release.vendors.ascend:ATC"
_RKNN_TOOLKIT = "edgehaul.release.vendors.rockchip:RKNN_TOOLKIT"
_TINYGRAD = Library("tinygrad", "tinygrad", "0.14", below="0.15", pure=True, extra="opencl", oldest_python="3.11")
_OPENVINO = Library(
    "openvino", "openvino", "2025.1", extra="openvino", imported_by="edgehaul_agent.backends.openvino.runtime"
)
_LITERT = Library("ai-edge-litert", "ai_edge_litert.interpreter", "1.3", extra="litert", oldest_numpy="1.23.2")
_NCNN = Library("ncnn", "ncnn", "1.0.20261020", extra="ncnn", standalone=True, arm32_glibc="2.31")

_SPECS = (
    BackendSpec(
        "cpu",
        "edgehaul_agent.backends.cpu",
        formats=("onnx", "ort"),
        fused_conv=True,
        int8=True,
        dynamic_int8=True,
        often_faster_at=("Conv", "MatMul", "Gemm", "FullyConnected", "InnerProduct"),
        fast_math_type="bfloat16",
        reported_versions=("onnxruntime",),
    ),
    BackendSpec(
        "openvino",
        "edgehaul_agent.backends.openvino",
        int8=True,
        fast_math_type="bfloat16",
        often_faster_at=("Conv", "MatMul", "Gemm"),
        often_faster_on="x86_64",
        libraries=(_OPENVINO,),
    ),
    BackendSpec(
        "cuda",
        "edgehaul_agent.backends.ort_gpu.cuda",
        libraries=(_TINYGRAD,),
        vendor_build=VendorBuild("CUDAExecutionProvider", _NVIDIA_BUILD),
        reported_versions=("onnxruntime-gpu",),
    ),
    BackendSpec(
        "tensorrt",
        "edgehaul_agent.backends.ort_gpu.tensorrt",
        symmetric_int8=True,
        vendor_build=VendorBuild("TensorrtExecutionProvider", _NVIDIA_BUILD),
        reported_versions=("onnxruntime-gpu", "tensorrt"),
    ),
    BackendSpec(
        "migraphx",
        "edgehaul_agent.backends.ort_gpu.migraphx",
        symmetric_int8=True,
        vendor_build=VendorBuild("MIGraphXExecutionProvider", _AMD_BUILD),
        reported_versions=("onnxruntime-migraphx",),
    ),
    BackendSpec("opencl", "edgehaul_agent.backends.opencl", libraries=(_TINYGRAD,)),
    BackendSpec(
        "litert", "edgehaul_agent.backends.litert", formats=("tflite",), default_for=("tflite",), libraries=(_LITERT,)
    ),
    BackendSpec(
        "ncnn",
        "edgehaul_agent.backends.ncnn",
        formats=("ncnn",),
        default_for=("ncnn",),
        int8=True,
        symmetric_int8=True,
        fast_math_type="bfloat16",
        fp16_type="bfloat16",
        often_faster_at=("Conv",),
        converter="edgehaul.compiler.ncnn.converter:CONVERTER",
        libraries=(_NCNN,),
        worker_environment=_ncnn_environment,
    ),
    BackendSpec(
        "ascend",
        "edgehaul_agent.backends.ascend",
        formats=("om",),
        vendor_compiler=_ATC,
        chip_is_related=same_family,
        install_hint="Install Huawei's CANN toolkit, or its runtime nnrt, on the device.",
        worker_environment=_ascend_environment,
    ),
    BackendSpec(
        "ascend-sim",
        "edgehaul_agent.backends.ascend_sim",
        formats=("om",),
        vendor_compiler=_ATC,
        chip_is_related=same_family,
        simulates="ascend",
    ),
    BackendSpec(
        "rknn",
        "edgehaul_agent.backends.rknn",
        formats=("rknn",),
        vendor_compiler=_RKNN_TOOLKIT,
        chip_matches=runs_on,
        install_hint=GET_RUNTIME,
    ),
    BackendSpec(
        "rknn-sim",
        "edgehaul_agent.backends.rknn_sim",
        formats=("rknn",),
        vendor_compiler=_RKNN_TOOLKIT,
        chip_matches=runs_on,
        simulates="rknn",
    ),
)
ARM32_BACKEND = "ncnn"
"""Takes the place of `cpu` on 32-bit ARM, for which ONNX Runtime has no wheels."""
BUILT_IN: Mapping[str, BackendSpec] = {spec.name: spec for spec in _SPECS}


def load_plugin(name: str, plugins: Sequence[Plugin]) -> BackendSpec:
    """The specification that `plugins` offer under `name`. Raises BackendError if they clash, or it is broken."""
    owners = sorted(plugin.distribution_name for plugin in plugins)
    if len(owners) > 1:
        raise BackendError(f"the plug-ins {' and '.join(owners)} both add the back end {name}", hint="Uninstall one.")

    def broken(cause: str) -> BackendError:
        message = f"the plug-in {owners[0]} cannot add the back end {name}: {cause}"
        return BackendError(message, hint="Upgrade or uninstall that distribution.")

    if name in BUILT_IN or name in MACHINE_TARGETS:
        raise broken("that name is built in")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise broken("a name holds only lower-case letters, digits, hyphens and underscores")
    entry_point = plugins[0].entry_point
    try:
        spec = entry_point.load()
    except (Exception, SystemExit) as error:  # Importing another distribution's code may raise anything.
        raise broken(f"importing {entry_point.value} raised {type(error).__name__}: {error}") from error
    if not isinstance(spec, BackendSpec):
        raise broken(f"{entry_point.value} is not a BackendSpec")
    if spec.name != name:
        raise broken(f"its specification is named {spec.name!r}")
    if not spec.formats:
        raise broken("its specification names no format")
    return spec


def _find_plugins() -> dict[str, list[Plugin]]:
    from edgehaul_core.backend_plugins import find_plugins

    return find_plugins()


class _Backends(Mapping[str, BackendSpec]):
    """The built-in back ends, and those of plug-ins, which are sought only for another name or to list them all.

    A broken plug-in's name is `in` here, so that using it raises its BackendError. `get` and iteration leave it out.
    """

    def __init__(self) -> None:
        self._loaded = dict(BUILT_IN)

    def __getitem__(self, name: str) -> BackendSpec:
        if name not in self._loaded:
            self._loaded[name] = load_plugin(name, _find_plugins()[name])
        return self._loaded[name]

    def get(self, name: str, default: Optional[BackendSpec] = None) -> Optional[BackendSpec]:  # type: ignore[override]
        try:
            return self[name]
        except (KeyError, BackendError):
            return default

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or name in _find_plugins()

    def __iter__(self) -> Iterator[str]:
        return filter(self.get, dict.fromkeys([*BUILT_IN, *_find_plugins()]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


BACKENDS: Mapping[str, BackendSpec] = _Backends()


def backend_for_format(format: str, device_backend: str) -> str:
    """The back end for a model whose push names none."""
    default = next((spec.name for spec in _SPECS if format in spec.default_for), None)
    return device_backend if default is None or format in BACKENDS[device_backend].formats else default
