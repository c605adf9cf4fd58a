"""Samples: the tensors that a model is run, checked and calibrated on."""

from edgehaul.samples.fitting import fit_inputs
from edgehaul.samples.generating import generated_samples
from edgehaul.samples.images import PLAIN_IMAGES, ImageOptions
from edgehaul.samples.loading import Samples
from edgehaul.samples.reading import fingerprint, read_expected, read_samples, stream_samples, within_limit

__all__ = [
    "PLAIN_IMAGES",
    "ImageOptions",
    "Samples",
    "fingerprint",
    "fit_inputs",
    "generated_samples",
    "read_expected",
    "read_samples",
    "stream_samples",
    "within_limit",
]
