"""Ten times the size, and more than 2 GB. On loopback, where the link hides no cost of ours."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np

from peers import models, pushing
from peers.links import SCP, Bench, Link, bench
from peers.rounds import Row, interleave, quantity

ROUNDS = 3
SMALL_LAYERS, LARGE_LAYERS, HUGE_LAYERS = 10, 100, 240
MAX_GROWTH_MB = 100


def measure() -> list[Row]:
    small, large, huge = map(models.generated, (SMALL_LAYERS, LARGE_LAYERS, HUGE_LAYERS))
    with bench(Link()) as both:
        idle_mb = _agent_memory_mb(both, "VmRSS")
        contenders = {"small": partial(both.first_push, small), "large": partial(both.first_push, large)}
        timings = interleave(contenders, ROUNDS)
        growth_mb = _agent_memory_mb(both, "VmHWM") - idle_mb
        per_gb = {name: [t.transfer_s / t.weight_bytes * 1e9 for t in results] for name, results in timings.items()}
        copies = interleave(
            {"small": partial(_scp_s_per_gb, both, small), "large": partial(_scp_s_per_gb, both, large)}, ROUNDS
        )
        return [
            Row.compared(
                "time per byte, first transfer of 900 MB",
                "the same at 90 MB",
                per_gb["large"],
                per_gb["small"],
                unit="s/GB",
                at_most=1,
                note=pushing.whole_push(timings["large"]),
            ),
            Row.compared(
                "the same for `scp`", "`scp` at 90 MB", copies["large"], copies["small"], unit="s/GB", at_most=None
            ),
            Row(
                "growth of the agent's peak memory over those transfers",
                target=f"under {MAX_GROWTH_MB} MB",
                ours=quantity(growth_mb, "MB"),
                met=growth_mb < MAX_GROWTH_MB,
                note=f"from {quantity(idle_mb, 'MB')}",
            ),
            _past_2_gb(both, huge, idle_mb),
        ]


def _scp_s_per_gb(both: Bench, model: Path) -> float:
    weights = max(model.parent.iterdir(), key=lambda file: file.stat().st_size)
    return both.copy(SCP, weights) / weights.stat().st_size * 1e9


def _past_2_gb(both: Bench, model: Path, idle_mb: float) -> Row:
    timing = both.push(model, compile=True)
    expected = x = np.random.default_rng(0).standard_normal((1, models.WIDTH), np.float32)
    for matrix in models.weights_of(model):
        expected = expected @ matrix
    answer = both.host.submit(pushing.run, {"x": x}).result()["y"]
    growth = quantity(_agent_memory_mb(both, "VmHWM") - idle_mb, "MB")
    return Row(
        f"a default push of {quantity(timing.weight_bytes / 1e9, 'GB')} with external data",
        target="checked, and answers as NumPy does",
        ours=quantity(timing.transfer_s, "s"),
        met=bool(np.abs(answer - expected).max() <= 1e-3 * np.abs(expected).max()),
        note=f"{pushing.whole_push([timing])}; the agent grew by {growth}",
    )


def _agent_memory_mb(both: Bench, field: str) -> float:
    """VmRSS is what is resident now, and VmHWM the most that ever was. Workers, which hold the models, are apart."""
    status = Path(f"/proc/{both.machine.agent.pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0]) * 1024 / 1e6
