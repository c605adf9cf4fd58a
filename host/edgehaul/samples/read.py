"""Reads samples as a model's inputs or expected outputs, and computes their content digests."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from edgehaul.samples.coerce import as_array, fit_inputs, with_batch_axis
from edgehaul.samples.load import RawSample, load_samples, require_within_limit
from edgehaul.samples.options import Samples
from edgehaul_core.errors import InvalidInputError, NotFoundError
from edgehaul_core.files import sha256_of
from edgehaul_core.tensor_bytes import to_raw
from edgehaul_core.tensors import (
    NUMERIC_DTYPES,
    STRING,
    Array,
    Tensors,
    TensorSpec,
    array_spec,
    dtype_name,
    is_optional,
    match_outputs,
    specs_named,
    takes_hint,
)
from edgehaul_core.vision.recipe import PLAIN_IMAGES, ImageOptions

_Sample = TypeVar("_Sample", bound=Tensors)
_Fit = Callable[[Tensors, Sequence[TensorSpec]], dict[str, Array]]


def read_samples(
    samples: Samples,
    specs: Sequence[TensorSpec],
    images: ImageOptions = PLAIN_IMAGES,
    others: Sequence[TensorSpec] = (),
) -> list[dict[str, Array]]:
    """Return one or more samples that fit the inputs `specs`, or the inputs in `others` if they use those names.

    Raises InvalidInputError or NotFoundError.
    """

    def fit(tensors: Tensors, specs: Sequence[TensorSpec]) -> dict[str, Array]:
        return fit_inputs(tensors, specs_named(tensors.keys(), specs, others))

    return list(within_limit(_stream(samples, specs, images, fit, takes_hint(specs))))


def stream_samples(
    samples: Samples, specs: Sequence[TensorSpec], images: ImageOptions = PLAIN_IMAGES
) -> Iterator[dict[str, Array]]:
    """Like `read_samples`, but yields one sample at a time, so their total size is not limited."""
    return _stream(samples, specs, images, fit_inputs, takes_hint(specs))


def within_limit(samples: Iterable[_Sample]) -> Iterator[_Sample]:
    size_bytes = 0
    for number, sample in enumerate(samples, 1):
        size_bytes += sum(array.nbytes for array in sample.values())
        require_within_limit(f"sample {number}", size_bytes)
        yield sample


def read_expected(
    samples: Samples, specs: Sequence[TensorSpec], images: ImageOptions = PLAIN_IMAGES
) -> list[dict[str, Array]]:
    """Values for some or all of the outputs `specs`, under the model's names for them.

    A missing batch axis is added. Otherwise types and shapes stay as they are: whether they agree with the
    outputs is for the check to say.
    """
    hint = f"The model gives {'; '.join(map(str, specs))}."
    return list(within_limit(_stream(samples, specs, images, _as_outputs, hint)))


def fingerprint(samples: Samples) -> str:
    """Return the SHA-256 of the samples' content and order, independent of file names and locations."""
    described = [_described(sample.content) for sample in load_samples(samples)]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def _described(content: Tensors | Array | Path) -> object:
    if isinstance(content, Path):
        return sha256_of(content)
    tensors = content if isinstance(content, Mapping) else {"": content}
    arrays = {str(name): as_array(name, value) for name, value in tensors.items()}
    return [
        (name, dtype_name(array), array.shape, hashlib.sha256(to_raw(array)).hexdigest())
        for name, array in sorted(arrays.items())
    ]


def _stream(
    samples: Samples, specs: Sequence[TensorSpec], images: ImageOptions, fit: _Fit, hint: str
) -> Iterator[dict[str, Array]]:
    try:
        for sample in load_samples(samples):
            yield _fit_one(sample, specs, images, fit)
    except (InvalidInputError, NotFoundError) as error:
        raise type(error)(error.message, hint=error.hint or hint) from error


def _fit_one(sample: RawSample, specs: Sequence[TensorSpec], images: ImageOptions, fit: _Fit) -> dict[str, Array]:
    content = sample.content
    try:
        if isinstance(content, Mapping):
            return fit(content, specs)
        needed = [array_spec(spec) for spec in [spec for spec in specs if not is_optional(spec)] or specs]
        if len(needed) != 1:
            raise InvalidInputError(
                f"one unnamed tensor cannot stand for {len(needed)}; use an .npz or a mapping, keyed by name"
            )
        array = _read_picture(content, needed[0], images) if isinstance(content, Path) else content
        return fit({needed[0].name: array}, specs)
    except InvalidInputError as error:
        raise InvalidInputError(f"{sample.origin}: {error.message}") from error


def _read_picture(path: Path, spec: TensorSpec, images: ImageOptions) -> Array:
    from edgehaul_core.vision.preprocess import Preprocessor  # It loads Pillow.

    with path.open("rb") as file:
        return Preprocessor(spec, images).from_file(file)[0]


def _as_outputs(tensors: Tensors, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    if not tensors:
        raise InvalidInputError("it holds no tensor")
    names = match_outputs([spec.name for spec in specs], list(tensors))
    if names is None or len(set(names.values())) != len(tensors):
        raise InvalidInputError(f"its names ({', '.join(tensors)}) do not match the model's outputs")
    by_name = {spec.name: array_spec(spec) for spec in specs}
    return {names[name]: _as_output(as_array(name, value), by_name[names[name]]) for name, value in tensors.items()}


def _as_output(array: Array, spec: TensorSpec) -> Array:
    """Cast losslessly between floats and labels. The kind decides how an output is compared, so the model sets it."""
    if (dtype_name(array) == STRING) != (spec.dtype == STRING):
        raise InvalidInputError(f"{spec.name!r} is {dtype_name(array)}, and that output is {spec.dtype}")
    if spec.dtype in NUMERIC_DTYPES and (array.dtype.kind == "f") != spec.dtype.startswith("float"):
        cast = array.astype(spec.dtype) if array.dtype.kind != "f" or np.isfinite(array).all() else array
        array = cast if np.array_equal(cast, array) else array
    return with_batch_axis(array, spec)
