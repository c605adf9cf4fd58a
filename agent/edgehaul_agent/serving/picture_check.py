"""The part of the check that starts from an encoded picture: the device must decode and prepare it as the host does."""

from __future__ import annotations

import numpy as np

from edgehaul_agent.serving.instance import Instance
from edgehaul_client import PICTURE
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CheckFailedError, InvalidInputError, UnsupportedModelError
from edgehaul_core.tensor_bytes import read_npz

_LARGEST, _MEAN = 0.05, 0.005
"""The differences allowed, as shares of the tensor's range. JPEG libraries differ by a few levels of 255, at edges."""


def check_pictures(instance: Instance, keep_going: KeepGoing) -> None:
    for sample in instance.manifest.check.pictures or ():
        request = {PICTURE: np.fromfile(instance.folder / sample.inputs, np.uint8)}
        (expected,) = read_npz(instance.folder / str(sample.expected)).values()
        try:
            tensor = instance.preprocess(request, keep_going)
            instance.run(request, keep_going, first=True)
        except (InvalidInputError, UnsupportedModelError) as error:
            message = f"the check failed on the device, on the picture {sample.inputs}: {error.message}"
            raise CheckFailedError(message, hint=error.hint) from error
        span = float(expected.max()) - float(expected.min()) or 1
        shares = np.abs(tensor.astype(float) - expected) / span if tensor.shape == expected.shape else np.ones(1)
        if not (shares.max() <= _LARGEST and shares.mean() <= _MEAN):
            raise CheckFailedError(
                f"the check failed on the device: its tensor for the picture {sample.inputs} differs from the host's "
                f"by {shares.mean():.1%} of the range on average, and by up to {shares.max():.1%}",
                hint="Its Pillow may be faulty: run `deploy agent install --refresh`.",
            )
