import pytest

from edgehaul_agent.worker import statistics


def test_totals_last_and_recent_figures_cover_one_minute(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(statistics.time, "monotonic", lambda: now[0])
    counted = statistics.Statistics()
    for milliseconds in range(1, 101):
        now[0] += 0.1
        counted.succeeded(milliseconds * 10**6, 0, 0)
    counted.failed(1, rejected=True)
    traffic = counted.traffic()
    assert (traffic.requests, traffic.rejections, traffic.recent_failures, traffic.p50_ms, traffic.p99_ms) == (
        101,
        1,
        1,
        50,
        99,
    )
    assert traffic.rate_hz == pytest.approx(10.1) and traffic.latency_counts[:4] == (1, 1, 3, 5)
    now[0] += 62
    traffic = counted.traffic()
    assert (traffic.requests, traffic.rate_hz, traffic.recent_failures, traffic.p50_ms) == (101, 0, 0, None)
