"""Runs a `FitJob`: opens its input and its output files, and fits or scores."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stream_pca.decoding.assembly_options import validate_assembly_options
from stream_pca.decoding.options import validate_mode_options
from stream_pca.engine.alert_defaults import add_detection_defaults, require_mode_detector
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.atomic import atomic_write
from stream_pca.files.columns import ColumnSelection
from stream_pca.files.input_file import InputFile, open_input_file
from stream_pca.files.long_format import reject_long_format
from stream_pca.files.reader import open_table
from stream_pca.files.score_files import ScoreWriter
from stream_pca.files.table import Table
from stream_pca.files.time_order import find_descending_time_column, sort_by_time
from stream_pca.fit.job import FitJob
from stream_pca.fit.rows import RowSource
from stream_pca.model.options import (
    ModelOptions,
    build_options,
    get_order_dependent_options,
    get_sequence_options,
)
from stream_pca.model.projection import Projection
from stream_pca.option_spec import flag

if TYPE_CHECKING:
    from stream_pca.model.pca_model import PCAModel

_SCORING_OPTIONS = ("missing", "alarm_run", "clear_run")
_DURATION_OPTIONS = ("half_life", "baseline")


def run_job(job: FitJob) -> list[str]:
    """Write all of the job's files or none, and return the lines to print."""
    input_options = job.input_options
    validate_mode_options(input_options)
    validate_assembly_options(input_options, input_options.metadata_fields)
    stored = _load_scorer(job.model, job) if job.model else None
    values = add_detection_defaults(job.model_options, job.alerts, bool(input_options.mode_field))
    options = stored.options if stored else build_options(values)
    require_mode_detector(input_options, options)
    durations = [name for name in _DURATION_OPTIONS if isinstance(getattr(options, name), str)]
    if durations and not (input_options.time_field or input_options.interval):
        raise InvalidOptionsError(
            f"{flag(durations[0])} {getattr(options, durations[0])} needs each row's time: "
            "add --time-field"
        )
    if options.manifold and (job.factors or job.subsets):
        name = "--factors" if job.factors else "--subset"
        raise InvalidOptionsError(f"{name} needs a covariance, which --manifold does not keep")
    _validate_extra_outputs(job, options)
    with ExitStack() as stack:
        # Opened first, so that an unwritable path fails before the work is done.
        temporary_paths = {
            path: stack.enter_context(atomic_write(path)) for path in (job.save, job.report) if path
        }
        writer = stack.enter_context(ScoreWriter(job.scores)) if job.scores else None
        history_writer = stack.enter_context(ScoreWriter(job.history)) if job.history else None
        source = stack.enter_context(open_input_file(job.file))
        rows = stack.enter_context(_open_rows(job, options, source, stored))
        if not stored and not input_options.mode_field:
            rows.start_prefetch(bool(durations) or job.alerts)
        # Loading the kernels takes as long as reading a million rows, so the two overlap.
        from stream_pca.fit.outputs import write_fit_outputs

        lines = write_fit_outputs(
            job, options, stored, rows, temporary_paths, writer, history_writer
        )
    rows.log_missing_values()
    return lines


def _validate_extra_outputs(job: FitJob, options: ModelOptions) -> None:
    if options.manifold and (job.residuals or job.history_period_ms):
        name = "--residuals" if job.residuals else "--history-every"
        raise InvalidOptionsError(f"{name} needs components, which --manifold does not have")
    inputs = job.input_options
    if job.history_period_ms and not (inputs.time_field or inputs.interval):
        raise InvalidOptionsError("--history-every needs each row's time: add --time-field")
    if job.history_period_ms and inputs.mode_field:
        raise InvalidOptionsError("--history-every cannot take --mode-field: use `replay`")
    conflicts = get_order_dependent_options(options)
    conflicts += [n for n in ("standardize", "whiten", "kernel", "manifold") if getattr(options, n)]
    if job.target_recall is not None and conflicts:
        raise InvalidOptionsError(
            f"--recall measures plain PCA of the file's vectors: omit {flag(conflicts[0])}"
        )


def _open_rows(
    job: FitJob, options: ModelOptions, source: InputFile, stored: PCAModel | None
) -> RowSource:
    time_field, mode_field = job.input_options.time_field, job.input_options.mode_field
    has_history = job.history_period_ms is not None
    depends_on_order = job.streamed or has_history or bool(get_order_dependent_options(options))
    has_two_passes = (
        (job.target_recall is not None and job.needs_fitted_model)
        or ((job.scores or job.report) and not stored)
        or (time_field and depends_on_order)
    )
    if has_two_passes and not job.input_options.interval:
        source.make_rewindable()
    selection = ColumnSelection(
        job.input_options,
        {
            "--labels": job.file_options.labels,
            "--time-field": [time_field] if time_field else [],
            "--mode-field": [mode_field] if mode_field else [],
        },
        (stored and stored.features) or (),
        options.missing,
        keep_cumulative=options.difference or options.log_returns,
    )
    table: Table
    if job.input_options.interval:
        from stream_pca.fit.assembled_table import AssembledTable

        table = AssembledTable(source, job.file_options, selection)
        time_field, depends_on_order = table.time_label, False  # its rows are in order
    else:
        table = open_table(source, job.file_options, selection)
        reject_long_format(table, is_sequence=bool(get_sequence_options(options)))
    if stored and (n_features := len(table.columns.features)) != stored.n_features:
        raise InvalidInputError(
            f"the model takes {stored.n_features} features and {source.name} has {n_features}: "
            "select them with --fields"
        )
    time_column = time_field and table.columns.resolve_label(time_field, "--time-field")
    if depends_on_order and (sort_column := time_column or find_descending_time_column(table)):
        table = sort_by_time(table, sort_column)
    return RowSource(table, time_column)


def _load_scorer(path: Path, job: FitJob) -> PCAModel:
    """Return a model that scores with the file's projection, or with --alerts its detector too."""
    from stream_pca.model.model_file import load_model_file
    from stream_pca.model.pca_model import PCAModel

    stored = load_model_file(path)
    explicit_options = job.model_options
    keeps_detector = job.streamed and isinstance(stored, PCAModel) and stored.dynamic_detector
    adjustable = (*_SCORING_OPTIONS, "confidence") if keeps_detector else _SCORING_OPTIONS
    for name, value in explicit_options.items():
        if name not in adjustable and value != getattr(stored.options, name):
            raise InvalidOptionsError(f"the model in {path} is already fitted: omit {flag(name)}")
    projection = stored if isinstance(stored, Projection) else stored.snapshot()
    if projection is None or not len(projection.components):
        raise InvalidInputError(f"the model in {path} has learned too few rows to score any")
    if not (keeps_detector and isinstance(stored, PCAModel)):
        return PCAModel.from_projection(projection, build_options(explicit_options))
    options = replace(stored.options, **explicit_options)
    stored.apply_runtime_options(options)
    stored.set_thresholds({"confidence": options.confidence})
    stored.freeze()
    stored.reset_alarm_state()
    return stored
