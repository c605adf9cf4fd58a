"""Put a model on a device and prove that it works there.

with edgehaul.connect("board1") as device:
    device.push("model.onnx")
    outputs = device.run("model", {"x": array})
"""

from typing import TYPE_CHECKING

from edgehaul.lazy import exports
from edgehaul_core import __version__
from edgehaul_core.errors import (
    AccessDeniedError,
    CheckFailedError,
    CorruptModelError,
    EdgehaulError,
    GateFailedError,
    InvalidInputError,
    NotFoundError,
    SignatureError,
    UnreachableError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from edgehaul.compiling import CompileOptions, CompileReport
    from edgehaul.deploying.push import Deployment
    from edgehaul.device import Device, connect
    from edgehaul.doctor import Diagnosis
    from edgehaul.fleet.status import DeviceStatus
    from edgehaul.kernels.report import KernelReport
    from edgehaul.offline import compile, convert, inspect
    from edgehaul.profiling.options import ProfileOptions
    from edgehaul.profiling.session import Session
    from edgehaul.progress import Progress
    from edgehaul.provisioning.installer import Installed
    from edgehaul.publishing.api import promote, public_key, publish
    from edgehaul.publishing.tags import Published
    from edgehaul.reaching.client import Outputs
    from edgehaul.reaching.prompts import Prompts
    from edgehaul.releasing.options import PushOptions
    from edgehaul.rollouts.api import roll_out
    from edgehaul.rollouts.options import RolloutOptions
    from edgehaul.rollouts.runner import RolloutResult
    from edgehaul.samples import ImageOptions
    from edgehaul.tuning.options import TuneOptions
    from edgehaul.tuning.report import Tuning
    from edgehaul_core.headers import ModelHeader
    from edgehaul_core.reports import Description, Following, History, LogLine, ModelStatus
    from edgehaul_core.tensors import TensorSpec
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.compiling": ["CompileOptions", "CompileReport"],
            "edgehaul.kernels.report": ["KernelReport"],
            "edgehaul.releasing.options": ["PushOptions"],
            "edgehaul.progress": ["Progress"],
            "edgehaul.deploying.push": ["Deployment"],
            "edgehaul.device": ["Device", "connect"],
            "edgehaul.doctor": ["Diagnosis"],
            "edgehaul.fleet.status": ["DeviceStatus"],
            "edgehaul.offline": ["compile", "convert", "inspect"],
            "edgehaul.profiling.options": ["ProfileOptions"],
            "edgehaul.profiling.session": ["Session"],
            "edgehaul.provisioning.installer": ["Installed"],
            "edgehaul.publishing.api": ["promote", "public_key", "publish"],
            "edgehaul.publishing.tags": ["Published"],
            "edgehaul.reaching.client": ["Outputs"],
            "edgehaul.reaching.prompts": ["Prompts"],
            "edgehaul.rollouts.api": ["roll_out"],
            "edgehaul.rollouts.options": ["RolloutOptions"],
            "edgehaul.rollouts.runner": ["RolloutResult"],
            "edgehaul.samples": ["ImageOptions"],
            "edgehaul.tuning.options": ["TuneOptions"],
            "edgehaul.tuning.report": ["Tuning"],
            "edgehaul_core.headers": ["ModelHeader"],
            "edgehaul_core.reports": ["Description", "Following", "History", "LogLine", "ModelStatus"],
            "edgehaul_core.tensors": ["TensorSpec"],
        },
    )

__all__ = [
    "AccessDeniedError",
    "CheckFailedError",
    "CompileOptions",
    "CompileReport",
    "CorruptModelError",
    "Deployment",
    "Description",
    "Device",
    "DeviceStatus",
    "Diagnosis",
    "EdgehaulError",
    "Following",
    "GateFailedError",
    "History",
    "ImageOptions",
    "Installed",
    "InvalidInputError",
    "KernelReport",
    "LogLine",
    "ModelHeader",
    "ModelStatus",
    "NotFoundError",
    "Outputs",
    "ProfileOptions",
    "Progress",
    "Prompts",
    "Published",
    "PushOptions",
    "RolloutOptions",
    "RolloutResult",
    "Session",
    "SignatureError",
    "TensorSpec",
    "TuneOptions",
    "Tuning",
    "UnreachableError",
    "UnsupportedModelError",
    "__version__",
    "compile",
    "connect",
    "convert",
    "inspect",
    "promote",
    "public_key",
    "publish",
    "roll_out",
]
