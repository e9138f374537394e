"""Timers, process statistics and result tables."""

import time
from pathlib import Path
from typing import NamedTuple

import psutil


def print_table(title, header, generate_rows):
    print(f"## {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for line in generate_rows:
        print(f"| {' | '.join(map(str, line))} |", flush=True)
    print()


def measure_seconds(workload):
    started = time.perf_counter()
    workload()
    return time.perf_counter() - started


class Rate(NamedTuple):
    per_second: float
    cpu_us: float  # of the programs, for each row
    peak_mb: float


def compare_rates(runs):
    """Yield each program's best rate of two interleaved runs, and the first one's ratio to it."""
    best = dict.fromkeys(runs, Rate(0, 0, 0))
    for name in 2 * list(runs):
        best[name] = max(best[name], runs[name]())
    reference_rate = next(iter(best.values())).per_second
    for index, (name, rate) in enumerate(best.items()):
        ratio = f"{reference_rate / rate.per_second:.2f}x" if index else ""
        yield name, f"{rate.per_second:,.0f}", ratio, f"{rate.peak_mb:.0f}"


def read_peak_mb(pid):
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return psutil.Process(pid).memory_info().rss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def read_cpu_seconds(*programs):
    return sum(sum(psutil.Process(program.pid).cpu_times()[:2]) for program in programs)
