"""Put a model on a device and prove that it works there.

with edgehaul.connect("board1") as device:
    device.push("model.onnx")
    outputs = device.run("model", {"x": array})
"""

from typing import TYPE_CHECKING

from edgehaul.common.lazy import exports
from edgehaul_core import __version__
from edgehaul_core.errors import (
    AccessDeniedError,
    BackendError,
    CheckFailedError,
    CompileError,
    ConfigError,
    CorruptModelError,
    EdgehaulError,
    GateFailedError,
    InvalidInputError,
    NotFoundError,
    NotServingError,
    SignatureError,
    StorageError,
    TimedOutError,
    UnreachableError,
    UnsupportedModelError,
    UsageError,
)

if TYPE_CHECKING:
    from edgehaul.client.agent import Outputs
    from edgehaul.client.prompts import Prompts
    from edgehaul.common.progress import Progress
    from edgehaul.compiler import CompileOptions
    from edgehaul.deploy.deployment import Deployment
    from edgehaul.device import Device, connect
    from edgehaul.fleet.rollouts.api import roll_out
    from edgehaul.fleet.rollouts.options import RolloutOptions
    from edgehaul.performance.profiling.options import ProfileOptions
    from edgehaul.registry.api import promote, public_key, publish
    from edgehaul.release.tune_options import TuneOptions
    from edgehaul.samples import ImageOptions
    from edgehaul.toolchains.api import install_toolchain, list_toolchains, remove_toolchain
    from edgehaul.tools.model_files import compile, convert, inspect
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.compiler": ["CompileOptions"],
            "edgehaul.deploy.deployment": ["Deployment"],
            "edgehaul.device": ["Device", "connect"],
            "edgehaul.toolchains.api": ["install_toolchain", "list_toolchains", "remove_toolchain"],
            "edgehaul.tools.model_files": ["compile", "convert", "inspect"],
            "edgehaul.performance.profiling.options": ["ProfileOptions"],
            "edgehaul.common.progress": ["Progress"],
            "edgehaul.registry.api": ["promote", "public_key", "publish"],
            "edgehaul.client.agent": ["Outputs"],
            "edgehaul.client.prompts": ["Prompts"],
            "edgehaul.release.tune_options": ["TuneOptions"],
            "edgehaul.fleet.rollouts.api": ["roll_out"],
            "edgehaul.fleet.rollouts.options": ["RolloutOptions"],
            "edgehaul.samples": ["ImageOptions"],
        },
    )

__all__ = [
    "AccessDeniedError",
    "BackendError",
    "CheckFailedError",
    "CompileError",
    "CompileOptions",
    "ConfigError",
    "CorruptModelError",
    "Deployment",
    "Device",
    "EdgehaulError",
    "GateFailedError",
    "ImageOptions",
    "InvalidInputError",
    "NotFoundError",
    "NotServingError",
    "Outputs",
    "ProfileOptions",
    "Progress",
    "Prompts",
    "RolloutOptions",
    "SignatureError",
    "StorageError",
    "TimedOutError",
    "TuneOptions",
    "UnreachableError",
    "UnsupportedModelError",
    "UsageError",
    "__version__",
    "compile",
    "connect",
    "convert",
    "inspect",
    "install_toolchain",
    "list_toolchains",
    "promote",
    "public_key",
    "publish",
    "remove_toolchain",
    "roll_out",
]
