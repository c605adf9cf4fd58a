"""ONNX Runtime's profiler, with its nodes led back to those of the model that it loaded."""

from __future__ import annotations

import json
import statistics
import subprocess
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Optional

import onnxruntime as ort

from edgehaul_agent.backends.protocol import LoadInputs
from edgehaul_core.formats.onnx.graph import CONTROL_FLOW, read_wiring
from edgehaul_core.measurement import LayerTrace, TracedLayer
from edgehaul_core.node_mapping import origins
from edgehaul_core.runtimes.ort_session import OrtSession

_GRAPH, _WEIGHTS = "optimized.onnx", "weights"
_KERNEL = "_kernel_time"
_DRAIN_TIMEOUT_S = 60


class _Event(NamedTuple):
    name: str
    op: str
    provider: str
    start_us: int
    duration_us: int


class Tracer:
    """Does nothing unless the files have a `trace_folder`. A graph with engines in it is one that cannot be saved."""

    def __init__(self, files: LoadInputs, *, builds_engines: bool = False) -> None:
        self._files = files
        self._drain: Optional[subprocess.Popen[bytes]] = None
        saves = files.header.format == "onnx" and not builds_engines
        self._graph = files.trace_folder / _GRAPH if files.trace_folder and saves else None

    def configure(self, options: ort.SessionOptions) -> None:
        if self._files.trace_folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(self._files.trace_folder / "profile")
        if self._graph:
            # Only the wiring is wanted, and the disk may have no room for the weights. They go into a pipe rather
            # than to /dev/null itself, because the runtime deletes a weight file that seems empty.
            self._drain = self._drain or subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
            assert self._drain.stdin
            self._graph.with_name(_WEIGHTS).unlink(missing_ok=True)
            self._graph.with_name(_WEIGHTS).symlink_to(f"/proc/self/fd/{self._drain.stdin.fileno()}")
            options.optimized_model_filepath = str(self._graph)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", _WEIGHTS)

    def layers(self, session: OrtSession) -> LayerTrace:
        if self._drain:
            self._drain.communicate(timeout=_DRAIN_TIMEOUT_S)
        durations: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for run in _runs(Path(session.native.end_profiling())):
            for event in run:
                durations[event.name, event.op, event.provider].append(event.duration_us)
        if not durations:
            return LayerTrace(reason="the runtime recorded no whole run: the model runs no node, or over a million")
        named, unnamed = self._model_nodes()
        layers = []
        for (name, op, provider), times_us in durations.items():
            # The profiler makes up a name for a node that has none. Such nodes run in the saved graph's order.
            nodes = named[name] if name in named else unnamed[op].popleft() if unnamed[op] else ()
            # The first run also allocates and builds.
            time_ns = round(1000 * statistics.median(times_us[1:] or times_us))
            layers.append(TracedLayer(name, op, time_ns, provider.removesuffix("ExecutionProvider"), nodes))
        return LayerTrace(tuple(layers))

    def _model_nodes(self) -> tuple[dict[str, tuple[str, ...]], dict[str, deque[tuple[str, ...]]]]:
        """What the runtime's nodes stand for: by name, and for those without one, by operator."""
        named: dict[str, tuple[str, ...]] = {}
        unnamed: dict[str, deque[tuple[str, ...]]] = defaultdict(deque)
        if self._graph:
            executed = read_wiring(self._graph)
            for node, origin in zip(executed.nodes, origins(read_wiring(self._files.path), executed)):
                if node.name:
                    named[node.name] = origin.labels
                else:
                    unnamed[node.op].append(origin.labels)
        elif self._files.header.format == "onnx":
            named = {node.name: (node.name,) for node in read_wiring(self._files.path).nodes}
        return named, unnamed


def _runs(profile: Path) -> Iterator[list[_Event]]:
    """The main graph's events of each whole run. The file has a line for each event, written as it ends."""
    run: list[_Event] = []
    with profile.open(errors="replace") as lines:
        for line in lines:
            try:
                data = json.loads(line.rstrip(",\n"), strict=False)
            except ValueError:  # A bracket of the list, or a name with a quote, which the runtime does not escape.
                continue
            if data["cat"] == "Session" and data["name"] == "model_run":
                yield run
                run = []
            elif data["cat"] == "Node" and data["name"].endswith(_KERNEL):
                facts = data["args"]
                event = _Event(
                    data["name"][: -len(_KERNEL)], facts["op_name"], facts["provider"], data["ts"], data["dur"]
                )
                while event.op in CONTROL_FLOW and run and run[-1].start_us >= event.start_us:
                    run.pop()
                run.append(event)
