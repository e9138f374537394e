"""The passes of `stream-pca fit` over a file: one to learn, and one to score."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.columns import resolve_names
from stream_pca.files.score_files import ScoreWriter
from stream_pca.files.table import Block, Table
from stream_pca.fit.rows import RowSource
from stream_pca.model.constants import ACCEPTED
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection
from stream_pca.model.serialization.score_encoding import normalize_rows

if TYPE_CHECKING:
    from stream_pca.fit.backtest import FileBacktest
    from stream_pca.fit.report_builder import ReportBuilder
    from stream_pca.model.detection.events import AlarmTransition
    from stream_pca.model.pca_result import I64
    from stream_pca.model.score_batch import ScoreBatch

logger = logging.getLogger(__name__)


def create_model(options: ModelOptions, table: Table) -> PCAModel:
    features = table.columns.features
    return PCAModel(options, len(features), features if table.columns.has_names else None)


def require_projection(model: PCAModel, rows: RowSource) -> Projection:
    projection = model.snapshot()
    if projection is None or projection.n_observations < 2:
        name = rows.table.source.name
        raise InvalidInputError(f"{name} has {rows.n_rows} row(s), too few to fit")
    return projection


def learn_rows(
    model: PCAModel,
    rows: RowSource,
    subsets: Mapping[str, Sequence[str]],
    streamed: bool,
    backtest: FileBacktest | None = None,
) -> tuple[int, dict[str, Projection]]:
    """Return the largest number of scores of any row (with `streamed`), and each subset's PCA."""
    features = rows.table.columns.features
    index_by_name = {name: index for index, name in enumerate(features)}
    if subsets and model.is_low_rank:
        raise InvalidOptionsError("--subset needs all components, which a low-rank model lacks")
    subset_models = {}
    for name, patterns in subsets.items():
        names = resolve_names(features, patterns, f"--subset {name}", "feature")
        # All components, because the subsets' cumulative variance curves are compared.
        options = replace(
            model.options,
            n_components=len(names),
            sign_anchor=None,
            stable_basis=False,
            detector="pca",
        )
        subset_models[name] = [index_by_name[n] for n in names], PCAModel(options, len(names))
    max_scores = 0
    for block, times_ms, statuses in rows.iter_blocks(
        model, "Fitting", backtest.labels if backtest else ()
    ):
        # With a variance ratio as k, only scoring shows how many scores each row gets.
        if backtest or (streamed and isinstance(model.options.n_components, float)):
            batch, _ = _score_block(model, block, times_ms, backtest)
            is_skipped = ~batch.is_accepted
            max_scores = max(max_scores, int(batch.n_scores.max(initial=0)))
        else:
            is_skipped = model.learn_rows(block.values, times_ms, None, statuses)
        rows.count_missing_values(model, block, is_skipped)
        for indices, subset_model in subset_models.values():
            subset_model.learn(block.values.take(indices, axis=1), times_ms)
    rows.require_mostly_usable()
    if not streamed:  # streamed scores have already fixed the signs
        model.choose_signs()
    return max_scores, {name: require_projection(m, rows) for name, (_, m) in subset_models.items()}


def score_rows(
    model: PCAModel,
    rows: RowSource,
    n_scores: int,
    writer: ScoreWriter | None,
    report: ReportBuilder | None,
    backtest: FileBacktest | None = None,
    *,
    residuals: bool = False,
    unit_length: bool = False,
) -> None:
    residual_names = model.get_analysed_feature_names() if residuals else []
    labels = rows.table.columns.passthrough_labels if writer else []
    n_with_limits = n_outliers = 0
    read_labels = labels + [name for user in (backtest, report) if user for name in user.labels]
    for block, times_ms, _ in rows.iter_blocks(model, "Scoring", read_labels):
        if report:
            times_ms = report.get_positions(block, times_ms)
        batch, transitions = _score_block(model, block, times_ms, backtest, residuals)
        if report:
            report.add_block(model, block, times_ms, batch, transitions)
        rows.count_missing_values(model, block, is_skipped := ~batch.is_accepted)
        batch.mark_unscored(is_skipped, ACCEPTED)
        scores = batch.get_padded_scores(n_scores)
        scores = normalize_rows(scores) if unit_length else scores
        n_with_limits += int(batch.has_limits.sum())
        n_outliers += int(batch.is_outlier.sum())
        if writer:
            columns: dict[str, Any] = {f"pc{n}": column for n, column in enumerate(scores.T, 1)}
            columns |= {"t2": batch.t2, "spe": batch.spe}
            columns["outlier"] = np.ma.array(batch.is_outlier, mask=~batch.has_limits)
            columns["filled"] = batch.n_imputed.astype(np.int64)
            columns["anomaly_score"] = batch.anomaly_score
            for index, name in enumerate(residual_names, -len(residual_names)):
                values = np.where(batch.n_scores > 0, batch.matrix[:, index], np.nan)
                columns[f"residual_{name}"] = values
            names = (_deduplicate_column_name(name, columns, labels) for name in labels)
            writer.write(dict(zip(names, map(block.labels.get, labels), strict=True)) | columns)
    if n_with_limits:
        fraction = f"{n_outliers:,} of {n_with_limits:,} rows ({n_outliers / n_with_limits:.1%})"
        logger.info("%s are over a control limit", fraction)
    else:
        logger.info("No row has an outlier flag: the model has fewer rows than its --baseline")


def _score_block(
    model: PCAModel,
    block: Block,
    times_ms: I64,
    backtest: FileBacktest | None,
    residuals: bool = False,
) -> tuple[ScoreBatch, Sequence[AlarmTransition]]:
    """With `residuals`, they are in the last columns of the batch."""
    if backtest:
        return backtest.score_block(model, block, times_ms, residuals)
    if residuals:
        return model.score_rows_with_residuals(block.values, times_ms)[:2]
    return model.score_rows(block.values, times_ms)


def _deduplicate_column_name(
    label: str, score_columns: Mapping[str, Any], labels: Sequence[str]
) -> str:
    """Return a label's name in the scores file, so that a label called t2 does not replace T²."""
    name = label
    while name in score_columns or (name != label and name in labels):
        name += "_input"
    return name
