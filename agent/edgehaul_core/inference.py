"""An inference request and its result, as gRPC and HTTP both carry them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from edgehaul_core.tensors import Tensors


class InferRequest(NamedTuple):
    """An empty `version` means the one that serves.

    `outputs` names the wanted outputs, or is empty for all. Each has the number of top classes to return in place of
    its values, or 0. A request is `live` if an application sent it.
    """

    model: str
    version: str
    inputs: Tensors
    outputs: Mapping[str, int]
    live: bool = True


class InferResult(NamedTuple):
    outputs: Tensors
    version: int
    simulated: bool
    note: str
