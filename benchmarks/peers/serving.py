"""Inference round trips beside Triton and MLServer, idle memory, and NVIDIA's perf_analyzer against the agent."""

from __future__ import annotations

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import onnx
import onnx.parser
import psutil

from edgehaul import Device
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from edgehaul_agent.memory_trim import TRIM_INTERVAL_S
from edgehaul_core.wire import agent_pb2
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.inference import encode_tensors
from edgehaul_core.wire.services import INFERENCE, MANAGEMENT
from peers import serving_peers
from peers.rounds import Row, interleave, quantity
from peers.serving_peers import Model, Server

ROUNDS = 21
TURN_S = 0.25
IDLE_S = TRIM_INTERVAL_S + 1
MAX_IDLE_MB = 60
OURS = "Edgehaul"


@dataclass(frozen=True)
class Work:
    """A model that computes next to nothing. `targets` holds the largest ratio beside each peer."""

    title: str
    operator: str
    input_shape: list[int]
    output_shape: list[int]
    targets: dict[str, float]


WORKS = {
    "image": Work(
        "602 KB image", "GlobalAveragePool", [1, 3, 224, 224], [1, 3, 1, 1], {"Triton": 1.2, "MLServer": 0.4}
    ),
    "tiny": Work("tiny tensor", "Relu", [1, 4], [1, 4], {"Triton": 1.5, "MLServer": 0.4}),
}


def measure() -> list[Row]:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        models = {name: _model(folder / f"{name}.onnx", work) for name, work in WORKS.items()}
        servers = {
            OURS: running.enter_context(_edgehaul(folder / "edgehaul", models)),
            "Triton": running.enter_context(serving_peers.triton(folder / "triton", models)),
            "MLServer": running.enter_context(serving_peers.mlserver(folder / "mlserver", models)),
        }
        with serving_peers.tvm_rpc(folder / "tvm") as tvm:
            time.sleep(IDLE_S)
            memory = _memory(servers[OURS], {"Triton": servers["Triton"], "TVM RPC, with no model": tvm})
        trips = [row for name in WORKS for row in _round_trips(name, servers)]
        time.sleep(IDLE_S)
        later = _agent_memory("after all the round trips", servers[OURS], servers["Triton"])
        return [*trips, *memory, later, _perf_analyzer(servers[OURS], servers["Triton"])]


def _model(path: Path, work: Work) -> Model:
    graph = f"g (float{work.input_shape} x) => (float{work.output_shape} y) {{ y = {work.operator}(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)
    return Model(path, work.input_shape, work.output_shape)


@contextmanager
def _edgehaul(folder: Path, models: Mapping[str, Model]) -> Iterator[Server]:
    address, home = f"127.0.0.1:{serving_peers.free_port()}", Home(folder, folder / "devices")
    try:
        with Device(Inventory(home.devices).get("local"), home) as device:
            for model in models.values():
                device.push(model.path, threads=1)
            agent = device.status().agent
        # The peers listen on TCP, and a local device's file cannot ask for a port.
        with grpc.insecure_channel(agent.endpoint) as channel:
            MANAGEMENT.calls(channel)["SetNetwork"](agent_pb2.Network(inference_address=address), timeout=60)
        yield Server(address, psutil.Process(agent.pid))
    finally:
        control.stop(home.store_of("local"))


def _round_trips(name: str, servers: Mapping[str, Server]) -> list[Row]:
    work, request = WORKS[name], pb.ModelInferRequest(model_name=name)
    x = np.random.default_rng(0).random(work.input_shape, np.float32)
    encode_tensors({"x": x}, request.inputs, request.raw_input_contents)
    expected = x if work.operator == "Relu" else x.mean(axis=(2, 3), keepdims=True)

    def turn(infer: grpc.UnaryUnaryMultiCallable, server: Server) -> tuple[float, float]:
        """The median round trip, and the server's CPU time for each, in milliseconds."""
        processes, times_s = server.processes(), []
        cpu_s, end = _cpu_s(processes), time.perf_counter() + TURN_S
        while (start := time.perf_counter()) < end:
            answer = infer(request, timeout=60)
            times_s.append(time.perf_counter() - start)
        cpu_s = _cpu_s(processes) - cpu_s
        np.testing.assert_allclose(np.frombuffer(answer.raw_output_contents[0], np.float32), expected.ravel(), 1e-3)
        return statistics.median(times_s) * 1000, cpu_s / len(times_s) * 1000

    with ExitStack() as channels:
        turns = {}
        for label, server in servers.items():
            channel = channels.enter_context(grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]))
            turns[label] = partial(turn, INFERENCE.calls(channel)["ModelInfer"], server)
        interleave(turns, 1)
        results = interleave(turns, ROUNDS)
    times = {label: [trip for trip, _ in rounds] for label, rounds in results.items()}
    cpu = {label: quantity(statistics.mean(used for _, used in rounds), "ms") for label, rounds in results.items()}
    return [
        Row.compared(
            f"round trip, {work.title}",
            peer,
            times[OURS],
            times[peer],
            unit="ms",
            at_most=target,
            note=f"server's CPU time: {cpu[OURS]} beside {cpu[peer]}",
        )
        for peer, target in work.targets.items()
    ]


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _resident_mb(*processes: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6


def _agent_memory(when: str, ours: Server, triton: Server) -> Row:
    agent_mb = _resident_mb(ours.process)
    return Row(
        f"idle agent's resident memory, {when}",
        "Triton's main process",
        target=f"at most {MAX_IDLE_MB} MB",
        ours=quantity(agent_mb, "MB"),
        theirs=quantity(_resident_mb(triton.process), "MB"),
        met=agent_mb <= MAX_IDLE_MB,
    )


def _memory(ours: Server, peers: Mapping[str, Server]) -> list[Row]:
    work, all_mb = "idle memory of all processes, two models", _resident_mb(*ours.processes())
    together = [
        Row.compared(work, label, [all_mb], [_resident_mb(*peer.processes())], unit="MB", at_most=None)
        for label, peer in peers.items()
    ]
    return [*together, _agent_memory("after two pushes", ours, peers["Triton"])]


def _perf_analyzer(ours: Server, triton: Server) -> Row:
    command = [*serving_peers.perf_analyzer(), "-m", "tiny", "-i", "grpc", "-p", "500", "-s", "50"]

    def throughput(server: Server) -> str:
        done = subprocess.run([*command, "-u", server.address], capture_output=True, text=True, timeout=120)
        found = re.search(r"throughput: ([\d.]+) infer/sec", done.stdout)
        if done.returncode or not found:
            raise RuntimeError(f"perf_analyzer failed against {server.address}:\n{done.stdout}{done.stderr}")
        return quantity(float(found[1]), "a second")

    work = "`perf_analyzer`, tiny tensor, one client"
    return Row(work, "Triton", "runs unmodified", throughput(ours), throughput(triton), met=True)
