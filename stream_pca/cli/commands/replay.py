"""`stream-pca replay`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli.options.backtest import add_events_flag
from stream_pca.cli.options.connection import build_connection
from stream_pca.cli.options.flags import configurable_option
from stream_pca.cli.options.pipeline import add_pipeline_flags, build_request
from stream_pca.errors import InvalidOptionsError
from stream_pca.runtime.progress_bar import Report, show_progress
from stream_pca.runtime.tuning import tune_process

if TYPE_CHECKING:
    from stream_pca.engine.settings import Settings
    from stream_pca.files.events import Event
    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.kafka.pipeline.context import PipelineContext
    from stream_pca.kafka.replay.replay_task import ScoreSink

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10


@click.command("replay")
@add_pipeline_flags(
    "Score with this model, without learning.", without=("shards", "expire_after", "silent_after")
)
@configurable_option(
    "--from",
    "start",
    metavar="POSITION",
    help="An offset, offsets by partition (0:100,1:90), a time (UTC by default) or '2h ago'."
    "  [default: the oldest]",
)
@configurable_option(
    "--to", "end", metavar="POSITION", help="The end of the range, exclusive.  [default: now]"
)
@configurable_option(
    "--scores",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the scores to this .parquet, .csv or .jsonl file instead of a topic.",
)
@configurable_option(
    "--flush",
    is_flag=True,
    help="With --interval, score the last intervals instead of leaving them open for a worker.",
)
@add_events_flag
def command(**values: Any) -> None:
    """Process a range of a topic under a new name, then exit.

    After an interruption, the same command resumes. A worker started under the name of a
    finished replay continues from the end of its range.

    \b
    Example:
      stream-pca replay -t sensors --name sensors.march -k 3 --from 2026-03-01 --to 2026-04-01
    """
    if values["name"] is None:
        raise InvalidOptionsError(
            "replay requires --name, so that it cannot affect a live pipeline"
        )
    tune_process()
    import asyncio

    asyncio.run(_run_replay(values))


async def _run_replay(values: dict[str, Any]) -> None:
    from stream_pca.files.events import read_events
    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.kafka.replay.bounds import parse_bound
    from stream_pca.kafka.replay.lifecycle import open_for_replay, run_replay
    from stream_pca.records.codec.dispatch import load_kernels

    request, path = build_request(values), values["scores"]
    start = values["start"] and parse_bound(values["start"], "--from")
    end = values["end"] and parse_bound(values["end"], "--to")
    if values["events"] and not values["alerts"]:
        raise InvalidOptionsError("--events needs --alerts")
    events = read_events(values["events"]) if values["events"] else None
    if path is not None:
        from stream_pca.files.score_files import ScoreWriter

        ScoreWriter(path)  # validates the path before the pipeline is created
    async with Cluster.open(build_connection(values)) as cluster:
        context = await open_for_replay(cluster, request, start, end, path and path.name)
        record = context.settings_record
        if record.replay and record.replay.finished:
            click.echo(f"The replay {request.names.pipeline} has finished already.")
            click.echo(await _format_backtest(cluster, context, events), nl=False)
            return
        started_at = time.monotonic()
        load_kernels()
        with show_progress("Replaying") as update_bar:
            report = _add_progress_logging(update_bar)
            task = await run_replay(
                context, report, lambda: _open_sink(path, record.settings), values["flush"]
            )
        backtest = await _format_backtest(cluster, context, events)
    counts, model_count = task.output_counts, task.model_count
    click.echo(
        f"Replayed {context.input_topic} to {path or request.names.scores} in "
        f"{time.monotonic() - started_at:.1f} s: {counts['scores']:,} scores, "
        f"{counts['outliers']:,} outliers, {counts['dead_letters']:,} dead letters, "
        f"{counts['skipped']:,} tombstones or deletes, "
        f"{model_count:,} model{'s' * (model_count != 1)}."
    )
    if open_count := task.open_interval_count:
        click.echo(
            f"Open intervals: {open_count:,}. A worker with this --name continues them; "
            "a replay with --flush scores them."
        )
    click.echo(backtest, nl=False)


async def _format_backtest(
    cluster: Cluster, context: PipelineContext, events: list[Event] | None
) -> str:
    """Read the alerts topic, which also has the alarms from before an interruption."""
    import msgspec

    from stream_pca.monitor.backtest import Backtest
    from stream_pca.records.messages import Alert

    if not context.settings_record.settings.pipeline.alerts:
        return ""
    backtest = Backtest("offset", has_times=True)
    async for batch in cluster.read_topic(context.names.alerts):
        for value in filter(None, batch.values):
            backtest.add_alert(msgspec.json.decode(value, type=Alert))
    return "".join(f"{line}\n" for line in backtest.format_report(events))


@contextmanager
def _open_sink(path: Path | None, settings: Settings) -> Iterator[ScoreSink | None]:
    if path is None:
        yield None
        return
    from stream_pca.engine.outputs.score_table import ScoreTable
    from stream_pca.files.score_files import ScoreWriter

    table, writer = ScoreTable(settings), ScoreWriter(path)
    with writer:
        yield lambda scored: writer.write(table.build_columns(scored))


def _add_progress_logging(update_bar: Report) -> Report:
    """Also log progress periodically, because a batch job's log shows no progress bar."""
    first_sample: tuple[float, float] | None = None  # time, fraction
    logged_at = time.monotonic()

    def report_progress(row_count: int, fraction: float | None) -> None:
        nonlocal first_sample, logged_at
        update_bar(row_count, fraction)
        now, fraction = time.monotonic(), fraction or 0
        first_time, first_fraction = first_sample = first_sample or (now, fraction)
        if now - logged_at >= _LOG_INTERVAL_SECONDS and fraction > first_fraction:
            logged_at = now
            seconds = (now - first_time) * (1 - fraction) / (fraction - first_fraction)
            logger.info(
                "%s rows, %.0f%%, about %.0f s left", f"{row_count:,}", 100 * fraction, seconds
            )

    return report_progress
