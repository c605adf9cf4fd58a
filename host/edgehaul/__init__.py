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
    BackendError,
    CheckFailedError,
    CompileError,
    ConfigError,
    CorruptModelError,
    EdgehaulError,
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
    from edgehaul.compiling import CompileOptions
    from edgehaul.deploying.deployment import Deployment
    from edgehaul.device import Device, connect
    from edgehaul.offline import compile, convert, inspect
    from edgehaul.profiling.options import ProfileOptions
    from edgehaul.progress import Progress
    from edgehaul.publishing.api import promote, public_key, publish
    from edgehaul.reaching.client import Outputs
    from edgehaul.reaching.prompts import Prompts
    from edgehaul.releasing.tune_options import TuneOptions
    from edgehaul.rollouts.api import roll_out
    from edgehaul.rollouts.options import RolloutOptions
    from edgehaul.samples import ImageOptions
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.compiling": ["CompileOptions"],
            "edgehaul.deploying.deployment": ["Deployment"],
            "edgehaul.device": ["Device", "connect"],
            "edgehaul.offline": ["compile", "convert", "inspect"],
            "edgehaul.profiling.options": ["ProfileOptions"],
            "edgehaul.progress": ["Progress"],
            "edgehaul.publishing.api": ["promote", "public_key", "publish"],
            "edgehaul.reaching.client": ["Outputs"],
            "edgehaul.reaching.prompts": ["Prompts"],
            "edgehaul.releasing.tune_options": ["TuneOptions"],
            "edgehaul.rollouts.api": ["roll_out"],
            "edgehaul.rollouts.options": ["RolloutOptions"],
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
    "promote",
    "public_key",
    "publish",
    "roll_out",
]
