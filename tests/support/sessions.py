"""Profiling sessions made from seeded samples."""

import numpy as np

from edgehaul.performance.profiling.layers import Layer
from edgehaul.performance.profiling.recording import Recording
from edgehaul.performance.profiling.session import Session
from edgehaul.performance.profiling.sweep import Setting
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import Batch, InterferenceReport, Loading, TimingPlan


def session_of(ms=10.0, runs=200, seed=0, label="", node="conv1", clients=1, sensors=()):
    """Its first layer takes all of `ms` but 5."""
    latencies = (np.random.default_rng(seed).lognormal(0, 0.05, runs) * ms * 1e6).astype(int)
    starts = (latencies.cumsum() - latencies) // clients
    recording = Recording(plan := TimingPlan(runs=runs, clients=clients), ["cpu"])
    batch = Batch(0, 0, tuple(starts), tuple(latencies), (1_000_000,) * runs, tuple(latencies - 1_000_000))
    for event in (
        Loading(0, None, 9_000_000, 3_000_000, 20_000_000),
        *sensors,
        batch,
        InterferenceReport((50_000_000,), 0),
    ):
        recording.add(event)
    point, timings, _ = recording.finished(Setting(label, None, {"x": (1, 4)}), RunOptions())
    layers = (Layer("a", "Conv", ms - 5, 1 - 5 / ms, "CPU", (node,)), Layer("b", "Gemm", 5.0, 5 / ms, "CPU", ("fc",)))
    names = dict.fromkeys(("device", "model", "digest", "backend", "provider", "runtime", "agent_version"), node[:20])
    return Session(
        **names,
        started_unix_s=0.0,
        version=1,
        simulated=False,
        hardware=None,
        plan=plan,
        round_trip_ms=1.0,
        points=(point,),
        layers=layers,
        layers_mapped_share=1.0,
        no_layers_reason=None,
        timings=(timings,),
    )
