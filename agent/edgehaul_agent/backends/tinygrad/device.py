"""What OpenCL and CUDA devices have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tinygrad import helpers

from edgehaul_agent.backends.protocol import LoadInputs
from edgehaul_agent.backends.runtime_cache import runtime_cache
from edgehaul_agent.backends.tinygrad import runtime
from edgehaul_agent.backends.tinygrad.faults import driver_faults
from edgehaul_agent.backends.tinygrad.graph import ComputePrecision, read_graph, require_supported
from edgehaul_agent.backends.tinygrad.model import TinyModel
from edgehaul_agent.backends.tinygrad.tuning import Tuner
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities

# How tinygrad replays a captured run.
_IN_GRAPHS, _KERNEL_BY_KERNEL = 1, 2


@dataclass(frozen=True)
class Accelerator:
    """`label` is the name, with whatever a reader must know about it. `options` are those besides the tuner's."""

    backend: str
    name: str
    label: str
    driver: str
    options: tuple[str, ...]
    on_cpu: bool = False


class TinyDevice(ABC):
    """tinygrad's settings are global, so a process uses one device and has one model loaded at a time."""

    def __init__(self, hardware: Accelerator) -> None:
        self._hardware = hardware

    @abstractmethod
    def _open(self) -> None:
        """Make this tinygrad's default device."""

    @abstractmethod
    def _choose_compiler(self, for_half: bool) -> str:
        """Select and name what compiles the kernels, of which some use float16 if `for_half`."""

    def capabilities(self) -> Capabilities:
        return Capabilities(
            self._hardware.backend,
            ("onnx",),
            runtime.runtime_name(),
            run_options=(*self._hardware.options, "tuner", "tuner_file"),
            accelerator=self._hardware.label,
            emulated=self._hardware.on_cpu or None,
        )

    def load(self, files: LoadInputs, options: RunOptions) -> TinyModel:
        hardware, name = self._hardware, runtime.runtime_name()
        require_supported(files.header)
        tuner = Tuner(name, hardware.name, options.tuner, files.tuner_file)
        runtime.cache_in(runtime_cache(files.cache, name, hardware.driver, hardware.name))
        with driver_faults():
            self._open()
            runtime.forget_kernels()
            helpers.ALLOW_TF32.value = int(bool(options.fast_math))
            helpers.JIT.value = _KERNEL_BY_KERNEL if files.trace_folder else _IN_GRAPHS
            tuner.install()
            precision = ComputePrecision(has_half="fp16" in hardware.options, mixed=bool(options.fp16))
            graph = read_graph(files.path, precision)
            compiler = self._choose_compiler(graph.uses_half)
        widens = graph.uses_half and not precision.has_half
        widened = "float16 is computed as float32, since the driver lacks cl_khr_fp16" if widens else ""
        provider = f"{hardware.label} through {name} ({compiler})"
        model = TinyModel(graph, files.header, tuner, provider, widened, hardware.on_cpu, options.max_batch or 1)
        model.warm_up()
        return model

    def reset(self) -> None:
        """The driver's context ends with the worker: tinygrad cannot close one."""
        runtime.close_cache()
