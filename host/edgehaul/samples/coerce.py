"""Converts a user's values to a model's input types and shapes, where that loses no meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import (
    BFLOAT16,
    NUMERIC_DTYPES,
    STRING,
    Array,
    Tensors,
    TensorSpec,
    array_spec,
    dtype_name,
    require_fit,
    require_names,
    specs_named,
    takes_hint,
)


class InputFitter:
    """Fits the inputs of a series of requests. Arrays like the last ones that fitted as they were need no work."""

    def __init__(self, specs: Sequence[TensorSpec], others: Sequence[TensorSpec]) -> None:
        self.specs = specs, others
        self._fitting: object = None

    def fit(self, tensors: Mapping[str, Any]) -> Tensors:
        form = _form_of(tensors)
        if form is not None and form == self._fitting:
            return tensors
        fitted = fit_inputs(tensors, specs_named(tensors.keys(), *self.specs))
        if form == _form_of(fitted) and STRING not in map(dtype_name, fitted.values()):
            self._fitting = form
        return fitted


def _form_of(tensors: Mapping[str, Any]) -> object:
    form = {name: (each.dtype, each.shape) for name, each in tensors.items() if type(each) is np.ndarray}
    return form if len(form) == len(tensors) else None


def fit_inputs(tensors: Mapping[str, ArrayLike], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Arrays with exactly the names, types and shapes of `specs`, or InvalidInputError.

    Floats may be rounded to a narrower float. Any other cast must keep every value. A missing batch axis of 1
    is added, and a packed buffer takes any array of its size in bytes.
    """
    require_names(specs, list(tensors))
    given = [array_spec(spec) for spec in specs if spec.name in tensors]
    try:
        fitted = {spec.name: _fitted(as_array(spec.name, tensors[spec.name]), spec) for spec in given}
    except InvalidInputError as error:
        raise InvalidInputError(error.message, hint=takes_hint(specs)) from error
    require_fit(specs, fitted)
    return fitted


def as_array(name: str, value: ArrayLike) -> Array:
    """Convert `value` to an array of a supported type."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in array.flat):
            array = np.asarray(array.tolist())
        if dtype_name(array) == STRING:
            return np.array([_text(item) for item in array.flat], dtype=object).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{name!r} is not a regular array of numbers or of UTF-8 strings") from error
    if array.dtype.name == BFLOAT16:  # The type of the ml_dtypes package.
        array = array.astype(np.float32)
    if array.dtype.name not in NUMERIC_DTYPES:
        raise InvalidInputError(f"{name!r} is {array.dtype.name}, a type that Edgehaul does not support")
    return array.astype(array.dtype.name, order="C", copy=False)


def _text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, str):
        return str(item)
    raise TypeError(type(item).__name__)


def _fitted(array: Array, spec: TensorSpec) -> Array:
    numeric = dtype_name(array) != STRING and spec.dtype in NUMERIC_DTYPES
    if numeric and spec.is_packed and array.nbytes == spec.size_bytes:
        return array.reshape(-1).view(spec.dtype)
    if numeric and array.dtype != spec.dtype:
        array = _cast(array, spec)
    if spec.fits_shape(array):
        return array.reshape(-1) if spec.is_packed else array
    return with_batch_axis(array, spec)


def with_batch_axis(array: Array, spec: TensorSpec) -> Array:
    """Add a leading axis of size 1 if that makes `array` fit `spec`."""
    batched = array[np.newaxis]
    return batched if not spec.fits_shape(array) and spec.fits_shape(batched) else array


def _cast(array: Array, spec: TensorSpec) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype)
        if array.dtype.kind == cast.dtype.kind == "f":
            lost = np.isfinite(array) & ~np.isfinite(cast)
        else:
            # Casting back alone would miss a wrap between signed and unsigned: -1, 255, -1.
            lost = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
            lost |= ~np.isfinite(array) | ~np.isfinite(cast)
    if lost.any():
        raise InvalidInputError(
            f"input {spec.name!r} is {array.dtype.name} and holds {array[lost][0]}, which {spec.dtype} cannot"
        )
    return cast
