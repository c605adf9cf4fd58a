"""Samples: the tensors that a model is run, checked and calibrated on."""

from typing import TYPE_CHECKING

from edgehaul.common.lazy import exports
from edgehaul.samples.options import Samples
from edgehaul_core.vision.recipe import PLAIN_IMAGES, ImageOptions

if TYPE_CHECKING:
    from edgehaul.samples.coerce import fit_inputs
    from edgehaul.samples.generate import generated_samples
    from edgehaul.samples.load import left_out
    from edgehaul.samples.read import fingerprint, read_expected, read_samples, stream_samples, within_limit
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.samples.coerce": ["fit_inputs"],
            "edgehaul.samples.generate": ["generated_samples"],
            "edgehaul.samples.load": ["left_out"],
            "edgehaul.samples.read": ["fingerprint", "read_expected", "read_samples", "stream_samples", "within_limit"],
        },
    )

__all__ = [
    "PLAIN_IMAGES",
    "ImageOptions",
    "Samples",
    "fingerprint",
    "fit_inputs",
    "generated_samples",
    "left_out",
    "read_expected",
    "read_samples",
    "stream_samples",
    "within_limit",
]
