"""Fits or scores the rows of a `FitJob`, and writes its model, scores and report."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from stream_pca.errors import InvalidOptionsError
from stream_pca.files.atomic import translate_write_errors
from stream_pca.files.events import read_events
from stream_pca.files.score_files import ScoreWriter
from stream_pca.fit import tables
from stream_pca.fit.history import HistoryRecorder, iter_history
from stream_pca.fit.job import FitJob
from stream_pca.fit.passes import create_model, learn_rows, require_projection, score_rows
from stream_pca.fit.recall import format_recall_report
from stream_pca.fit.rows import RowSource
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection

if TYPE_CHECKING:
    from stream_pca.fit.backtest import FileBacktest


def write_fit_outputs(
    job: FitJob,
    options: ModelOptions,
    stored: PCAModel | None,
    rows: RowSource,
    temporary_paths: Mapping[Path, Path],
    writer: ScoreWriter | None,
    history_writer: ScoreWriter | None,
) -> list[str]:
    """Return the lines to print. `stored` is the model that scores with --model."""
    recall_lines = []
    if job.target_recall is not None:
        recall_lines = format_recall_report(
            create_model(options, rows.table), rows, job.target_recall
        )
        if not job.needs_fitted_model:
            return recall_lines
    subsets: dict[str, Projection] = {}
    events = read_events(job.events) if job.events else None
    if not rows.has_times and any(event.is_time for event in events or ()):
        raise InvalidOptionsError("--events has times, so the rows need them too: add --time-field")
    backtest = _create_backtest(job, rows)
    if stored:
        max_streamed_scores, model, projection = 0, stored, stored.snapshot()
        assert projection is not None
    else:
        model = create_model(options, rows.table)
        max_streamed_scores, subsets = learn_rows(model, rows, job.subsets, job.streamed, backtest)
        projection = require_projection(model, rows)
    lines = _format_result(job, model, projection, subsets)
    if job.save:
        with translate_write_errors(job.save):
            temporary_paths[job.save].write_bytes(model.to_bytes())

    report = None
    if job.report:
        from stream_pca.fit.report_builder import ReportBuilder

        report = ReportBuilder(job, rows, projection)
    if writer or report or stored:
        if stored:
            scorer = stored
        elif job.streamed:
            scorer, backtest = create_model(options, rows.table), _create_backtest(job, rows)
        else:
            scorer = PCAModel.from_projection(projection, options)
        n_scores = max(max_streamed_scores, len(projection.components))
        score_rows(
            scorer,
            rows,
            n_scores,
            writer,
            report,
            backtest,
            residuals=job.residuals,
            unit_length=projection.unit_length,
        )
        if stored:
            rows.require_mostly_usable()
    if job.history_period_ms:
        recorder = HistoryRecorder(projection, history_writer)
        for snapshot in iter_history(
            create_model(options, rows.table), rows, job.history_period_ms
        ):
            recorder.add_snapshot(snapshot)
        recorder.flush()
        if report:
            report.report.findings.history = recorder.get_plot_data()
    if report and job.report:
        ratios = {
            name: subset.explained_variance_ratio.tolist() for name, subset in subsets.items()
        }
        title = Path(rows.table.source.name).name
        with translate_write_errors(job.report):
            report.report.write_html(
                temporary_paths[job.report], title, projection.to_dict(), ratios
            )
    if backtest and job.alerts:
        lines += backtest.backtest.format_report(events)
        if not model.baseline_complete:
            lines.append("No row was watched, because the baseline is not complete: see --baseline")
    return [*lines, "", *recall_lines] if recall_lines else lines


def _create_backtest(job: FitJob, rows: RowSource) -> FileBacktest | None:
    if not (job.alerts or job.input_options.mode_field):
        return None
    from stream_pca.fit.backtest import FileBacktest

    rows.always_reads_times = True
    return FileBacktest(rows.table, job.input_options, rows.has_times)


def _format_result(
    job: FitJob, model: PCAModel, projection: Projection, subsets: Mapping[str, Projection]
) -> list[str]:
    if job.as_json:
        return [projection.to_json()]
    lines = tables.format_spectrum(projection, model)
    if subsets:
        lines += tables.format_subset_comparison(subsets)
    if job.factors:
        lines += tables.format_loadings(model.factor_analysis(job.factors))
    return lines
