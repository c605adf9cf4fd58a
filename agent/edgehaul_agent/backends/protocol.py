"""What every back end offers. A back end is a module, and is only ever imported in a worker.

The life cycle is GraphEngine's: `set_device`, `BackendDevice.load`, `LoadedModel.describe`, `LoadedModel.run` any
number of times, `LoadedModel.unload`, `BackendDevice.reset`. An InvalidInputError or UnsupportedModelError from `run`
leaves the model usable; any other error ends the worker.

All calls come from one thread, unless the back end offers the run option `concurrency`. Then several threads call `run`
at once: on one model if its signature is `thread_safe`, and otherwise each on a copy of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Optional, Protocol, runtime_checkable

from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.messages import Capabilities, DeviceSettings, Kernel
from edgehaul_core.padding import PaddedList
from edgehaul_core.tensors import Array, Tensors, TensorSpec
from edgehaul_core.vision.recipe import Preprocessing


@dataclass(frozen=True)
class LoadInputs:
    """A model on the disk. `stand_in` is the ONNX from which a simulator computes.

    `digest` changes with the model's files. `cache` is for `runtime_cache`. `trace_folder` is set when the model is
    loaded to be traced, and is an empty folder for what the runtime then writes. `profile_folder` is the same for the
    vendor's profiler. `pictures` is from the release's recipe, for a chip that does a part of it.
    """

    path: Path
    header: ModelHeader
    cache: Path
    digest: str
    stand_in: Optional[Path] = None
    tuner_file: Optional[Path] = None
    trace_folder: Optional[Path] = None
    profile_folder: Optional[Path] = None
    pictures: Optional[Preprocessing] = None


@dataclass(frozen=True)
class Signature:
    """A loaded model's descriptors. `provider` names what really computes; `note` qualifies its results.

    `tuning` is what a kernel tuner has found so far, as the text of a tuner file. `other_inputs` has further sets
    of names under which the model takes its inputs. The `padded` outputs hold zeros past their count.
    `concurrency` is how many requests compute at once unless the user says otherwise. From `crowded_at` requests at
    once, a second copy of a thread-safe model, loaded with one thread, computes them faster.
    A model that `builds_per_shape` has kernels of its own for each shape of input, so its batches come in few sizes.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    provider: str
    note: str = ""
    runnable: bool = True
    cpu_node_share: Optional[float] = None
    tuning: Optional[str] = None
    builds_on_first_run: bool = False
    other_inputs: tuple[tuple[TensorSpec, ...], ...] = ()
    padded: tuple[PaddedList, ...] = ()
    thread_safe: bool = False
    concurrency: int = 1
    crowded_at: Optional[int] = None
    builds_per_shape: bool = False


Run = Callable[[Tensors], dict[str, Array]]


class LoadedModel(Protocol):
    def describe(self) -> Signature: ...

    def run(self, inputs: Tensors) -> dict[str, Array]:
        """Every output, for inputs that fit the descriptors."""

    def unload(self) -> None: ...


class BackendDevice(Protocol):
    def load(self, files: LoadInputs, options: RunOptions) -> LoadedModel: ...

    def reset(self) -> None: ...


class Backend(Protocol):
    def probe(self, settings: DeviceSettings) -> Capabilities:
        """Raises BackendError, with the cause and the cure, unless the runtime and that very device can be used."""

    def set_device(self, settings: DeviceSettings) -> BackendDevice: ...


@runtime_checkable
class ListsKernels(Protocol):
    """What a back end may offer besides."""

    def kernels(self, settings: DeviceSettings) -> tuple[Kernel, ...]:
        """Every kernel that a model could be given. Raises BackendError where the runtime cannot say."""


@runtime_checkable
class TestsItself(Protocol):
    def self_test(self, settings: DeviceSettings) -> None:
        """The part of a probe that starts the runtime, and so stays out of workers that load a model."""


@runtime_checkable
class OpensNoDriver(Protocol):
    """Its probe leaves no state behind, so the worker that has probed may go on to load a model."""

    OPENS_NO_DRIVER: Literal[True]


@runtime_checkable
class SplitsTime(Protocol):
    """What a model may offer besides."""

    def last_split_ns(self) -> tuple[int, int]:
        """How long the latest run spent copying to and from the device, and how long computing."""


@runtime_checkable
class TimesLayers(Protocol):
    def layers(self) -> LayerTrace:
        """The layers of the runs so far. Asked once, of a model that was loaded with a `trace_folder`."""


@runtime_checkable
class HasProfiler(Protocol):
    def finish_profile(self) -> None:
        """Stop the vendor's profiler and complete its files. It records from the load, if given a `profile_folder`."""
