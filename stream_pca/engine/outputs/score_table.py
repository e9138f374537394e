"""Scored rows as the columns of a score file."""

from itertools import chain, count
from typing import Any

import numpy as np

from stream_pca.engine.outputs.score_messages import ScoredRows
from stream_pca.engine.settings import Settings
from stream_pca.errors import InvalidOptionsError
from stream_pca.records.record_batch import take_items


class ScoreTable:
    """The first batch fixes the number of score columns: its models' `max_scores`."""

    def __init__(self, settings: Settings) -> None:
        self._unit_length = settings.pipeline.unit_length
        self._n_score_columns = 0
        self._has_residuals = settings.pipeline.residuals
        self._residual_columns: dict[str, int] | None = None

    def build_columns(self, scored: ScoredRows) -> dict[str, Any]:
        rows, scores = scored.rows, scored.scores
        matrix = scored.get_score_matrix(self._unit_length)
        self._n_score_columns = self._n_score_columns or scores.max_scores
        if matrix.shape[1] > self._n_score_columns:
            raise InvalidOptionsError(
                f"a row has {matrix.shape[1]} scores, and the file has columns for "
                f"{self._n_score_columns}: set -k to a count, or set --fields"
            )
        score_columns = np.full((self._n_score_columns, len(rows)), np.nan)
        score_columns[: matrix.shape[1]] = matrix.T
        keys = rows.keys or [None] * len(rows)
        columns = {
            "partition": rows.partitions,
            "offset": rows.offsets,
            "row": np.ma.masked_less(rows.row_indices, 0),
            "timestamp": rows.timestamps,
            **({"time": rows.times_ms} if rows.outputs_time else {}),
            "key": [key if key is None else key.decode(errors="backslashreplace") for key in keys],
            "model": take_items(rows.models, rows.model_codes),
            "version": scored.versions,
            **{f"pc{number}": column for number, column in enumerate(score_columns, 1)},
            "t2": scores.t2,
            "spe": scores.spe,
            "outlier": np.ma.masked_where(~scores.has_limits, scores.is_outlier),
            "filled": scores.n_imputed.astype(np.int64),
            "anomaly_score": scores.anomaly_score,
        }
        if rows.passthrough_fields:
            columns["fields"] = [fields.decode() for fields in rows.passthrough_fields]
        return columns | (self._build_residual_columns(scored) if self._has_residuals else {})

    def _build_residual_columns(self, scored: ScoredRows) -> dict[str, Any]:
        """The first batch also fixes these columns: the features of all its models."""
        models = dict.fromkeys(block.model for block in scored.residuals)
        names_by_model = {model: model.get_analysed_feature_names() for model in models}
        names = dict.fromkeys(chain.from_iterable(names_by_model.values()))
        if self._residual_columns is None:
            self._residual_columns = dict(zip(names, count()))
        columns = self._residual_columns
        if unknown_names := names.keys() - columns.keys():
            raise InvalidOptionsError(
                f"the file has no residual column for the feature {min(unknown_names)!r:.80}: "
                "set --fields, or omit --scores to write the residuals to a topic"
            )
        matrix = np.full((len(columns), len(scored.rows)), np.nan)
        for indices, values, model in scored.residuals:
            matrix[np.ix_([columns[name] for name in names_by_model[model]], indices)] = values.T
        return {f"residual_{name}": matrix[index] for name, index in columns.items()}
