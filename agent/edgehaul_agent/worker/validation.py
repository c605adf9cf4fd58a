"""What a request must satisfy before the model sees it, whichever way it came."""

from __future__ import annotations

from typing import Optional

from edgehaul_agent.backends.protocol import Signature
from edgehaul_client import PICTURE
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.manifest import InputRange
from edgehaul_core.tensors import Tensors, require_fit

_RANGE_MARGIN = 0.3
"""A bicubic enlargement overshoots a picture's range by less than this share of it."""


class InputRules:
    def __init__(self, signature: Signature, assumed: Optional[InputRange]) -> None:
        self._inputs = signature.inputs
        self._namings = {frozenset(spec.name for spec in specs): specs for specs in signature.other_inputs}
        self._assumed = assumed

    def require_form(self, inputs: Tensors) -> None:
        """Check the names, types and shapes."""
        if PICTURE not in inputs:  # The predictor checks those.
            require_fit(self._namings.get(frozenset(inputs), self._inputs), inputs)

    def require_values(self, inputs: Tensors) -> None:
        """Refuse values that a quantized model would clip, and so answer wrongly with no error."""
        assumed = self._assumed
        if assumed is None or assumed.input not in inputs or not inputs[assumed.input].size:
            return
        low, high = inputs[assumed.input].min(), inputs[assumed.input].max()
        margin = _RANGE_MARGIN * (assumed.high - assumed.low)
        if low < assumed.low - margin or high > assumed.high + margin:
            raise InvalidInputError(
                f"input {assumed.input!r} holds values from {low:.3g} to {high:.3g}, and this model was quantized for "
                f"pictures that were assumed to be scaled from {assumed.low:g} to {assumed.high:g}",
                hint="Quantize it again with the application's --mean and --std.",
            )
