"""The demo's console output, derived from the output topics."""

import asyncio
from collections.abc import Callable

import numpy as np

from stream_pca.demo.plant import (
    FEATURED_MACHINE,
    FLEET,
    N_FACTORS,
    SENSORS,
    compute_subspace_angle,
)
from stream_pca.monitor.state.alarms import AlarmEvent
from stream_pca.monitor.state.models import ModelStatus
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor
from stream_pca.monitor.state.summary import ModelSummary
from stream_pca.monitor.terminal.lines import format_contributions

_POLL_SECONDS = 0.1
_ALERT_GRACE_SECONDS = 1.0  # a transaction's alerts can become readable just after its scores
_ROW_GROWTH_PER_LINE = 1.5

_HEADING = f"""\
Each of {len(FLEET)} reactors has {len(SENSORS)} sensors, driven by {N_FACTORS} latent factors.
{{faults}}
The worker receives no labels. This is the model of {FEATURED_MACHINE}:

    rows     PC1     PC2     PC3   angle to the true components"""


def _format_convergence(summary: ModelSummary) -> str:
    ratios = "".join(f"{ratio:8.1%}" for ratio in summary.variance_ratios)
    degrees = compute_subspace_angle(np.array(summary.loadings).T)
    return f"{summary.n_observations:8,}{ratios}{degrees:8.2f}°"


async def print_progress(
    monitor: PipelineMonitor, n_rows: int | None, write_line: Callable[[str], None]
) -> None:
    """Print convergence and alarms until each machine has `n_rows` scores, or forever."""
    next_row_threshold = float(N_FACTORS)

    def handle_components(name: str, model: ModelStatus) -> None:
        nonlocal next_row_threshold
        summary = model.get_summary() if name == FEATURED_MACHINE else None
        if summary and summary.n_observations > next_row_threshold:
            write_line(_format_convergence(summary))
            next_row_threshold = summary.n_observations * _ROW_GROWTH_PER_LINE

    def handle_alert(event: AlarmEvent) -> None:
        alarm, subject = event.alarm, f"{event.alarm.model}, {event.alarm.kind}"
        if event.alert.state == "raised":
            write_line(f"\nALARM on {subject}: {format_contributions(alarm)}")
        elif event.alert.state == "cleared":
            write_line(f"Alarm cleared on {subject}, after {alarm.outliers:,} outliers.\n")

    faults = [
        f"From its row {plant.fault_at:,}, {machine} has a temporary bias in {plant.faulty_sensor}."
        for machine, plant in FLEET.items()
        if plant.fault_at
    ]
    write_line(_HEADING.format(faults="\n".join(faults)))
    monitor.outputs.on_components, monitor.outputs.on_alert = handle_components, handle_alert
    while n_rows is None or monitor.outputs.n_scores < n_rows * len(FLEET):
        await asyncio.sleep(_POLL_SECONDS)
    await asyncio.sleep(_ALERT_GRACE_SECONDS)
