"""Inference round trips beside Triton and MLServer, idle memory, and NVIDIA's perf_analyzer against the agent."""

from __future__ import annotations

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil

from edgehaul import Device
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from edgehaul_agent.memory_trim import TRIM_INTERVAL_S
from peers import serving_callers, serving_peers
from peers.rounds import Row, interleave, quantity
from peers.serving_peers import Model, Server

ROUNDS = 21
TURN_S = 0.25
IDLE_S = TRIM_INTERVAL_S + 1
MAX_IDLE_MB = 60
OURS = "Edgehaul"


@dataclass(frozen=True)
class Work:
    """A model that computes next to nothing, and the largest ratios beside Triton over HTTP and over gRPC."""

    title: str
    operator: str
    input_shape: list[int]
    output_shape: list[int]
    http_target: float | None = None
    grpc_target: float | None = None
    direct_target: float | None = 0.33


WORKS = {
    "tiny": Work("tiny tensor", "Relu", [1, 4], [1, 4], 1.0, 1.15),
    "image": Work("602 KB image", "GlobalAveragePool", [1, 3, 224, 224], [1, 3, 1, 1], 0.5, 1.0),
    "frame": Work("25 MB frame", "GlobalAveragePool", [1, 3, 1080, 1920], [1, 3, 1, 1], direct_target=None),
}
PATHS = {
    "gRPC, `tritonclient`": serving_callers.triton_grpc,
    "gRPC with shared memory": serving_callers.grpc_shared_memory,
    "HTTP, `http.client`": serving_callers.plain_http,
    "HTTP, `tritonclient`": serving_callers.triton_http,
}


def measure() -> list[Row]:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        models = {name: _model(folder / f"{name}.onnx", work) for name, work in WORKS.items()}
        triton = running.enter_context(serving_peers.triton(folder / "triton", models))
        with (
            _edgehaul(folder / "closed", models, ports=False) as (_, closed),
            serving_peers.tvm_rpc(folder / "tvm") as tvm,
        ):
            time.sleep(IDLE_S)
            memory = _memory(closed, {"Triton": triton, "TVM RPC, with no model": tvm})
        device, ours = running.enter_context(_edgehaul(folder / "edgehaul", models, ports=True))
        small = {name: model for name, model in models.items() if WORKS[name].grpc_target}
        mlserver = running.enter_context(serving_peers.mlserver(folder / "mlserver", small))
        trips = [
            row
            for name, model in models.items()
            for row in _round_trips(model, device, ours, triton, mlserver if name in small else None)
        ]
        time.sleep(IDLE_S)
        later = _agent_memory("with both ports, after all the round trips", ours, triton, None)
        return [*trips, *memory, later, *(_perf_analyzer(protocol, ours, triton) for protocol in ("grpc", "http"))]


def _model(path: Path, work: Work) -> Model:
    graph = f"g (float{work.input_shape} x) => (float{work.output_shape} y) {{ y = {work.operator}(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)
    return Model(path, work.input_shape, work.output_shape)


@contextmanager
def _edgehaul(folder: Path, models: Mapping[str, Model], *, ports: bool) -> Iterator[tuple[Device, Server]]:
    address, http_address = (f"127.0.0.1:{serving_peers.free_port()}" for _ in range(2))
    home = Home(folder, folder / "devices")
    home.devices.mkdir(parents=True)
    keys = f'inference_address = "{address}"\nhttp_address = "{http_address}"\n'
    (home.devices / "bench.toml").write_text(keys if ports else "")
    try:
        with Device(Inventory(home.devices).get("bench"), home) as device:
            for model in models.values():
                device.push(model.path, threads=1)
            agent = device.status().agent
            yield device, Server(address, psutil.Process(agent.pid), http_address, agent.endpoint)
    finally:
        control.stop(home.store_of("bench"))


def _round_trips(model: Model, device: Device, ours: Server, triton: Server, mlserver: Server | None) -> Iterator[Row]:
    work = WORKS[model.name]
    callers = {(OURS, path): caller(ours, model) for path, caller in PATHS.items()}
    callers |= {("Triton", path): caller(triton, model) for path, caller in PATHS.items()}
    callers["Triton", "HTTP with shared memory"] = serving_callers.http_shared_memory(triton, model)
    callers[OURS, "`edgehaul_client`"] = serving_callers.direct(ours, model)
    callers[OURS, "`Device.run`"] = nullcontext(lambda x: device.run(model.name, {"x": x})["y"])
    if mlserver:
        callers["MLServer", "gRPC, `tritonclient`"] = serving_callers.triton_grpc(mlserver, model)
    with ExitStack() as connected:
        turns = {label: partial(_turn, work, connected.enter_context(caller)) for label, caller in callers.items()}
        interleave(turns, 1)
        times = interleave(turns, ROUNDS)

    def row(path: str, peer: tuple[str, str], target: float | None) -> Row:
        beside = peer[0] if peer[1] == path else f"{peer[0]}'s fastest: {peer[1]}"
        return Row.compared(f"{work.title}, {path}", beside, times[OURS, path], times[peer], unit="µs", at_most=target)

    fastest = min((label for label in times if label[0] == "Triton"), key=lambda label: statistics.median(times[label]))
    yield from (row(path, fastest, work.direct_target) for path in ("`edgehaul_client`", "`Device.run`"))
    targets = {"gRPC, `tritonclient`": work.grpc_target, "HTTP, `http.client`": work.http_target}
    yield from (row(path, ("Triton", path), targets.get(path)) for path in PATHS)
    yield from (row(label[1], label, 0.4) for label in times if label[0] == "MLServer")


def _turn(work: Work, call: serving_callers.Call) -> float:
    """The median round trip in microseconds. Each turn has new values, so a stale response is noticed."""
    x, times_s = np.random.default_rng().random(work.input_shape, np.float32), []
    end = time.perf_counter() + TURN_S
    while (start := time.perf_counter()) < end:
        y = call(x)
        times_s.append(time.perf_counter() - start)
    expected = x if work.operator == "Relu" else x.mean(axis=(2, 3), dtype=np.float64, keepdims=True)
    np.testing.assert_allclose(y, expected, 1e-3)
    return statistics.median(times_s) * 1e6


def _resident_mb(*processes: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6


def _agent_memory(when: str, ours: Server, triton: Server, limit_mb: float | None) -> Row:
    agent_mb = _resident_mb(ours.process)
    return Row(
        f"idle agent's resident memory, {when}",
        "Triton's main process",
        target=f"at most {limit_mb} MB" if limit_mb else "",
        ours=quantity(agent_mb, "MB"),
        theirs=quantity(_resident_mb(triton.process), "MB"),
        met=agent_mb <= limit_mb if limit_mb else None,
    )


def _memory(ours: Server, peers: Mapping[str, Server]) -> list[Row]:
    work, all_mb = "idle memory of all processes, three models", _resident_mb(*ours.processes())
    together = [
        Row.compared(work, label, [all_mb], [_resident_mb(*peer.processes())], unit="MB")
        for label, peer in peers.items()
    ]
    return [*together, _agent_memory("with no port, after three pushes", ours, peers["Triton"], MAX_IDLE_MB)]


def _perf_analyzer(protocol: str, ours: Server, triton: Server) -> Row:
    command = [*serving_peers.perf_analyzer(), "-m", "tiny", "-i", protocol, "-p", "500", "-s", "50"]

    def throughput(server: Server) -> str:
        address = server.address if protocol == "grpc" else server.http_address
        done = subprocess.run([*command, "-u", address], capture_output=True, text=True, timeout=120)
        found = re.search(r"throughput: ([\d.]+) infer/sec", done.stdout)
        if done.returncode or not found:
            raise RuntimeError(f"perf_analyzer failed against {address}:\n{done.stdout}{done.stderr}")
        return quantity(float(found[1]), "a second")

    work = f"`perf_analyzer -i {protocol}`, tiny tensor, one client"
    return Row(work, "Triton", "runs unmodified", throughput(ours), throughput(triton), met=True)
