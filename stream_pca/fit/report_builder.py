"""Collects what `fit --report` shows: scores, the top outliers, alarms and the options."""

import dataclasses
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.files.arrow import to_list
from stream_pca.files.table import Block
from stream_pca.fit.job import FitJob
from stream_pca.fit.rows import RowSource
from stream_pca.model.detection.events import AlarmTransition, FeatureContribution
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.projection import Projection
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.monitor.state.alarms import round_contribution
from stream_pca.monitor.web.report import Report, ReportAlarm, ReportOutlier, RowDetails
from stream_pca.option_spec import flag
from stream_pca.records.messages import Suspect

_MAX_OUTLIERS = 20
_MAX_ALARMS = 100
_MAX_LABELS = 8
_FEATURES_PER_OUTLIER = 3
_MAX_JSON_NUMBER = 1e300


def _list_options(job: FitJob) -> list[tuple[str, str]]:
    """Return the flag and the value of each option that the user set."""
    options = dict(job.model_options)
    for group in (job.input_options, job.file_options):
        for field in dataclasses.fields(group):
            if field.metadata and (value := getattr(group, field.name)) != field.default:
                options[field.name] = value
    options |= {"alerts": job.alerts or None}
    options |= {"model": job.model and job.model.name, "streamed": job.streamed or None}
    options |= {f"subset {name}": fields for name, fields in job.subsets.items()}

    def format_value(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)

    return [
        ("--subset" + name[6:] if name.startswith("subset ") else flag(name), format_value(value))
        for name, value in options.items()
        if value is not None
    ]


def _compute_shares(projection: Projection, rows: F64) -> F64 | None:
    """Return each feature's share of T² / limit + SPE / limit, for the last of `rows`."""
    preprocessor, limits = projection.preprocessor, projection.limits
    if len(rows) <= preprocessor.history_length or not limits or preprocessor.feature_map:
        return None
    analysed = preprocessor.transform(mask_missing_values(rows, projection.missing))[-1]
    z = np.nan_to_num((analysed - projection.mean) / projection.scale)
    components, variances = projection.components, projection.explained_variance
    scores = components @ z
    weights = np.divide(1, np.sqrt(variances), out=np.zeros(len(variances)), where=variances > 0)
    contributions = ((scores * weights) @ components) ** 2 / (limits.t2 or np.inf)
    contributions += (z - scores @ components) ** 2 / (limits.spe or np.inf)
    total = contributions.sum()
    return contributions / total if 0 < total < np.inf else None


class ReportBuilder:
    def __init__(self, job: FitJob, rows: RowSource, projection: Projection) -> None:
        self.report = Report()
        self._findings, self._projection = self.report.findings, projection
        self._findings.options = _list_options(job)
        self._findings.has_lines = rows.table.source.unit == "line"
        self._has_times = rows.has_times
        rows.always_reads_times = True
        labels = rows.table.columns.passthrough_labels
        self.labels = [name for name in labels if name != rows.time_column][:_MAX_LABELS]
        self._open_alarms: dict[str, ReportAlarm] = {}  # by kind
        self._previous_rows = np.empty((0, projection.width))

    def get_positions(self, block: Block, times_ms: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the event times of the next block, or its row numbers if the file has none."""
        if self._has_times:
            return times_ms
        return np.arange(len(block.line_numbers)) + self.report.n_rows + 1

    def add_block(
        self,
        model: PCAModel,
        block: Block,
        positions: NDArray[np.int64],
        batch: ScoreBatch,
        transitions: Sequence[AlarmTransition],
    ) -> None:
        """`model` must have been given `positions` as the times of the rows."""
        if self._has_times:
            bounds = [
                int(positions.min()),
                int(positions.max()),
                *(self._findings.time_range or ()),
            ]
            self._findings.time_range = min(bounds), max(bounds)
        self._add_outliers(model, block, positions, batch)
        for transition in transitions:
            self._add_transition(model, block, int(positions[transition.row]), transition)
        labels = {name: to_list(block.labels[name]) for name in self.labels}
        details = RowDetails(batch.anomaly_score, positions, block.line_numbers, labels)
        scores = batch.get_padded_scores()
        self.report.add_scores(scores, batch.t2, batch.spe, batch.outlier_flag, details)

    def _add_outliers(
        self, model: PCAModel, block: Block, positions: NDArray[np.int64], batch: ScoreBatch
    ) -> None:
        outliers, history_length = (
            self._findings.outliers,
            self._projection.preprocessor.history_length,
        )
        threshold = outliers[-1].anomaly_score if len(outliers) == _MAX_OUTLIERS else 1
        candidates = np.flatnonzero(batch.anomaly_score > threshold)
        accepted = np.flatnonzero(batch.is_accepted)
        # Wide sparse rows and embeddings have no contributions here.
        is_linear = isinstance(block.values, np.ndarray) and not self._projection.embedding

        def get_latest_rows(end: int) -> F64:
            indices = accepted[: np.searchsorted(accepted, end)][-history_length - 1 :]
            return np.concatenate([self._previous_rows, block.values[indices]])[
                -history_length - 1 :
            ]

        for index in candidates[
            np.argsort(-batch.anomaly_score[candidates])[:_MAX_OUTLIERS]
        ].tolist():
            outlier = ReportOutlier(
                min(float(batch.anomaly_score[index]), _MAX_JSON_NUMBER),
                int(positions[index]),
                self.report.n_rows + index + 1,
                int(block.line_numbers[index]),
            )
            outliers.append(outlier)
            shares = (
                _compute_shares(self._projection, get_latest_rows(index + 1)) if is_linear else None
            )
            if shares is not None:
                ranked = np.argsort(-shares)[:_FEATURES_PER_OUTLIER].tolist()
                outlier.features = [(model.get_feature_name(i), float(shares[i])) for i in ranked]
        outliers.sort(key=lambda outlier: -outlier.anomaly_score)
        del outliers[_MAX_OUTLIERS:]
        if is_linear:
            self._previous_rows = get_latest_rows(len(batch))

    def _add_transition(
        self, model: PCAModel, block: Block, position: int, transition: AlarmTransition
    ) -> None:
        def build_feature(item: FeatureContribution) -> Suspect:
            name = model.get_feature_name(item.feature)
            values = (float(x) if np.isfinite(x) else None for x in (item.observed, item.expected))
            return msgspec.structs.replace(
                round_contribution(Suspect(name, next(values), next(values), float(item.share))),
                observed_values=list(item.observed_values),
                expected_values=list(item.expected_values),
            )

        if not transition.raised:
            if alarm := self._open_alarms.pop(transition.kind, None):
                alarm.cleared_at = position
        elif not transition.is_update:
            self._findings.n_alarms += 1
            if len(self._findings.alarms) < _MAX_ALARMS:
                alarm = self._open_alarms[transition.kind] = ReportAlarm(
                    transition.kind,
                    self.report.n_rows + transition.row + 1,
                    int(block.line_numbers[transition.row]),
                    transition.started_ms or position,
                    transition.times_ms,
                    transition.start_index,
                    list(map(build_feature, transition.contributions)),
                )
                self._findings.alarms.append(alarm)
