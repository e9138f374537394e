"""DutyCycleLimiter, on a simulated clock."""

from types import SimpleNamespace

import pytest

from stream_pca.kafka.pipeline import scheduling


@pytest.mark.parametrize(
    ("cpu_seconds", "wait_seconds", "task_count", "cost", "expected_delay"),
    [(1, 0, 1, 1, 19), (0, 2, 1, 2, 38), (1, 1, 8, 1, 159), (0, 4, 8, 0.5, 79.5)],
)
def test_duty_cycle_limiter_delays_in_proportion_to_cost(
    monkeypatch, cpu_seconds, wait_seconds, task_count, cost, expected_delay
):
    now = {"wall": 0, "thread": 0}
    clock = SimpleNamespace(monotonic=lambda: now["wall"], thread_time=lambda: now["thread"])
    monkeypatch.setattr(scheduling, "time", clock)
    limiter = scheduling.DutyCycleLimiter(0.05)
    assert limiter.get_next_run_time() < 0
    now["wall"] = -30
    with limiter.measure_run(task_count):
        now["wall"] = 0  # time in the executor's queue is not a cost
        limiter.measure_cpu(lambda: now.update(wall=cpu_seconds, thread=cpu_seconds))
        now["wall"] += wait_seconds
    assert limiter.cost_seconds == cost
    assert limiter.get_next_run_time() == pytest.approx(cpu_seconds + wait_seconds + expected_delay)
    assert limiter.get_next_run_time(min_interval_seconds=1000) == cpu_seconds + wait_seconds + 1000


def test_duty_cycle_limiter_ignores_single_latency_spike(monkeypatch):
    now = [0]
    clock = SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: 0)
    monkeypatch.setattr(scheduling, "time", clock)
    limiter, delays = scheduling.DutyCycleLimiter(0.5), []
    for wait_seconds in 1, 100, 1, 5, 5, 5, 5:
        with limiter.measure_run():
            now[0] += wait_seconds
        delays.append(limiter.get_next_run_time() - now[0])
    assert delays == [1, 2, 1, 2, 4, 5, 5]
