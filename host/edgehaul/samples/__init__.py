"""Samples: the tensors that a model is run, checked and calibrated on."""

from typing import TYPE_CHECKING

from edgehaul.lazy import exports
from edgehaul.samples.options import PLAIN_IMAGES, ImageOptions, Samples

if TYPE_CHECKING:
    from edgehaul.samples.fitting import fit_inputs
    from edgehaul.samples.generating import generated_samples
    from edgehaul.samples.loading import left_out
    from edgehaul.samples.reading import fingerprint, read_expected, read_samples, stream_samples, within_limit
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "edgehaul.samples.fitting": ["fit_inputs"],
            "edgehaul.samples.generating": ["generated_samples"],
            "edgehaul.samples.loading": ["left_out"],
            "edgehaul.samples.reading": [
                "fingerprint",
                "read_expected",
                "read_samples",
                "stream_samples",
                "within_limit",
            ],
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
