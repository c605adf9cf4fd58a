"""One specification for each toolchain."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from edgehaul_core.errors import NotFoundError
from edgehaul_core.rockchip import toolchain
from edgehaul_core.rockchip.versions import TOOLKIT_VERSION
from edgehaul_core.suggestions import suggest


@dataclass(frozen=True)
class PackageSource:
    """One way to get the packages: further requirements, and flags for uv. `note` is shown when it is tried."""

    requirements: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    note: str = ""


@dataclass(frozen=True)
class ToolchainSpec:
    """`sources` are tried in order. `probe` is Python code that succeeds only in a working environment.

    `set_apart` are packages that clash with the others. They go without dependencies to the environment's folder
    `set-apart`, from where a script must load them itself.

    `newest_python` is the last version that the packages have wheels for. `variables` are set for every run. A
    toolchain that is `on_request` is never installed on first use, because its licence is not an open one.
    """

    name: str
    purpose: str
    licence: str
    requirements: tuple[str, ...]
    probe: str
    sources: tuple[PackageSource, ...] = (PackageSource(),)
    set_apart: tuple[str, ...] = ()
    newest_python: tuple[int, int] | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    on_request: bool = False

    @property
    def revision(self) -> str:
        """Changes with the requirements, so that an environment from another release of Edgehaul is replaced."""
        return hashlib.sha256("\n".join(self.requirements + self.set_apart).encode()).hexdigest()[:16]


_TORCH = "torch==2.13.0"
# On Linux, the build in the default index needs gigabytes of CUDA libraries, and cannot be imported without them.
_TORCH_FOR_CPU = (
    PackageSource((f"{_TORCH}+cpu; sys_platform == 'linux'",)),
    PackageSource(flags=("--torch-backend", "cpu"), note="asking PyTorch's own index for its CPU build"),
    PackageSource(note="no CPU build is in reach, so trying the CUDA build, a download of about 3 GB"),
)

TORCH = ToolchainSpec(
    name="torch",
    purpose="reads torch.export archives (.pt2)",
    licence="BSD-3-Clause, Apache-2.0 and MIT",
    requirements=(_TORCH, "onnxscript==0.7.2", "onnx-ir==1.2.0", "onnx==1.24.0"),
    probe="import torch, onnxscript",
    sources=_TORCH_FOR_CPU,
    # With fewer cores than threads, a spinning thread delays a working one.
    variables={"OMP_WAIT_POLICY": "PASSIVE"},
)

PADDLE = ToolchainSpec(
    name="paddle",
    purpose="reads PaddlePaddle inference models",
    licence="Apache-2.0",
    requirements=(
        "paddle2onnx==2.1.0",
        "paddlepaddle==3.3.1; platform_machine != 'aarch64'",
        "paddlepaddle==3.1.1; platform_machine == 'aarch64'",
        # Both are imported without being declared.
        "packaging",
        "setuptools",
    ),
    probe="import paddle2onnx",
    # Version 2 turns real programs of the older format, such as PaddleOCR's classifier, into invalid ONNX.
    set_apart=("paddle2onnx==1.3.1",),
    newest_python=(3, 12),
)

NCNN = ToolchainSpec(
    name="ncnn",
    purpose="converts ONNX models for the ncnn back end",
    licence="BSD-3-Clause",
    requirements=("pnnx==20261020", "ncnn==1.0.20261020", "numpy"),
    probe="import ncnn, numpy",
    # pnnx declares PyTorch, which its program does not use.
    sources=(PackageSource(flags=("--no-deps",)),),
)

RKNN = ToolchainSpec(
    name=toolchain.TOOLCHAIN,
    purpose="builds and simulates models for Rockchip's NPUs",
    licence="Rockchip's RKNN SDK License, at https://github.com/airockchip/rknn-toolkit2",
    requirements=(
        _TORCH,
        "numpy==1.26.4",
        "protobuf==4.25.4",
        "onnx==1.18.0",
        "onnxruntime==1.26.0",
        "opencv-python-headless==4.11.0.86",
        "fast-histogram",
        "psutil",
        "ruamel.yaml",
        "scipy",
        "tqdm",
        "setuptools<81",  # For pkg_resources, which is imported without being declared.
    ),
    probe="import sys; sys.path.append(sys.prefix + '/set-apart'); from rknn.api import RKNN; RKNN()",
    sources=_TORCH_FOR_CPU,
    # Its own requirements would bring an old PyTorch with CUDA, and an OpenCV that needs a display's libraries.
    set_apart=(f"rknn-toolkit2=={TOOLKIT_VERSION}",),
    newest_python=(3, 12),
    variables=toolchain.VARIABLES,
    on_request=True,
)

TOOLCHAINS = {spec.name: spec for spec in (NCNN, PADDLE, RKNN, TORCH)}


def spec_named(name: str) -> ToolchainSpec:
    if name not in TOOLCHAINS:
        raise NotFoundError(f"there is no toolchain {name!r}", hint=suggest(name, TOOLCHAINS))
    return TOOLCHAINS[name]
