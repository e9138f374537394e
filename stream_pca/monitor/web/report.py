"""The self-contained page of `fit --report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.monitor.state.scores import LeadingScores, PartialScore
from stream_pca.monitor.state.series import Columns, DownsampledSeries
from stream_pca.monitor.state.summary import summarize_components
from stream_pca.monitor.web.page import build_page
from stream_pca.records.messages import Suspect

Array = NDArray[Any]
_encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode
_encode_labels = msgspec.json.Encoder(enc_hook=str).encode
_EXACT_COLUMNS = ("rows", "classified", "outliers", "peak_position", "row", "offset", "labels")
_UNUSED_COLUMNS = ("position", "partition", "close_time")


class RowDetails(NamedTuple):
    anomaly_scores: Array
    positions: Array  # event times in Unix milliseconds, or row numbers
    line_numbers: Sequence[int]
    labels: Mapping[str, Sequence[Any]]


@dataclass
class ReportOutlier:
    anomaly_score: float
    position: int
    row: int
    line: int
    features: list[tuple[str, float]] = field(default_factory=list)  # names and shares


@dataclass
class ReportAlarm:
    """`started_at`, `cleared_at` and `times` are positions, as in `RowDetails`."""

    kind: str
    row: int
    line: int
    started_at: int
    times: Sequence[int]
    start_index: int | None
    features: list[Suspect]
    cleared_at: int | None = None


@dataclass
class ReportFindings:
    time_range: tuple[int, int] | None = None  # set if positions are event times
    has_lines: bool = False
    options: list[tuple[str, str]] = field(default_factory=list)
    outliers: list[ReportOutlier] = field(default_factory=list)
    alarms: list[ReportAlarm] = field(default_factory=list)
    n_alarms: int = 0
    history: dict[str, Any] | None = None  # see static/history.js


def _compact_columns(columns: Columns) -> Columns:
    return {
        name: values if name in _EXACT_COLUMNS else [float(f"{value:.5g}") for value in values]
        for name, values in columns.items()
        if name not in _UNUSED_COLUMNS
    }


class Report:
    """Accumulates a file's scores in bounded memory and writes the HTML report."""

    def __init__(self) -> None:
        self.findings = ReportFindings()
        self.n_rows = 0
        self._series = DownsampledSeries()

    def add_scores(
        self,
        scores: Array,
        t2: Array,
        spe: Array,
        outlier: Array,
        details: RowDetails | None = None,
    ) -> None:
        """Add rows. `t2` is NaN for an unscored row, `outlier` -1 for an unclassified one."""
        row_numbers = np.arange(len(t2)) + self.n_rows + 1
        details = details or RowDetails(
            np.full(len(t2), np.nan), row_numbers, row_numbers.tolist(), {}
        )
        leading_scores = np.zeros((len(t2), 2))
        leading_scores[:, : scores.shape[1]] = np.nan_to_num(scores[:, :2])
        label_rows = zip(*details.labels.values(), strict=True)
        fields = (
            msgspec.Raw(_encode_labels(dict(zip(details.labels, values, strict=True))))
            for values in label_rows
        )
        rows = map(
            PartialScore,
            repeat(""),
            np.nan_to_num(t2).tolist(),
            np.nan_to_num(spe).tolist(),
            np.where(outlier >= 0, outlier > 0, np.array(None)).tolist(),
            map(LeadingScores, *leading_scores.T.tolist(), strict=True),
            np.where(
                np.isnan(details.anomaly_scores), np.array(None), details.anomaly_scores
            ).tolist(),
            details.positions.tolist(),
            repeat(0),
            details.line_numbers,  # in place of the offset
            row_numbers.tolist(),
            fields if details.labels else repeat(msgspec.Raw()),
            strict=False,
        )
        add_score = self._series.add_score
        for score, has_score in zip(rows, (~np.isnan(t2)).tolist(), strict=True):
            if has_score:
                add_score(score, 0.0)
        self.n_rows += len(t2)

    def write_html(
        self,
        path: Path | str,
        title: str,
        components: Mapping[str, Any],
        subsets: Mapping[str, Sequence[float]],
    ) -> None:
        """`components` is a components message; `subsets` has each subset's variance ratios."""
        data = vars(self.findings) | {
            "title": title,
            "rows": self.n_rows,
            "summary": summarize_components(_encode_json(components)),
            "series": _compact_columns(self._series.get_columns()),
            "subsets": [{"label": label, "ratios": ratios} for label, ratios in subsets.items()],
        }
        page = build_page("report", data=_encode_json(data).decode())
        Path(path).write_text(page.html, encoding="utf-8", newline="")
