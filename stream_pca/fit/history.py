"""`fit --history-every`: the loadings and variance ratios at the end of each period."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from stream_pca.files.columns import get_positional_names
from stream_pca.files.score_files import ScoreWriter
from stream_pca.fit.rows import RowSource
from stream_pca.model.history import NO_TIME, find_period_starts
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection

_MAX_PLOTTED_POINTS = 600
_MAX_PLOTTED_RATIOS, _MAX_PLOTTED_COMPONENTS, _MAX_PLOTTED_FEATURES = 10, 3, 10
_WRITE_BATCH_VALUES = 1 << 18


def iter_history(model: PCAModel, rows: RowSource, period_ms: int) -> Iterator[Projection]:
    """Learn `rows` with the empty `model`. Yield it at the end of each period, with its `time`."""
    latest_ms = NO_TIME

    def iter_snapshot() -> Iterator[Projection]:
        projection = model.snapshot()
        if projection and projection.n_observations > len(projection.components) > 0:
            yield projection.replace(time=latest_ms)

    rows.always_reads_times = True
    for block, times_ms, statuses in rows.iter_blocks(model, "Recording history"):
        starts = find_period_starts(times_ms, latest_ms, period_ms).tolist()
        for index, (start, stop) in enumerate(pairwise([0, *starts, len(times_ms)])):
            if index:
                yield from iter_snapshot()
            if start < stop:
                part = slice(start, stop)
                model.learn_rows(block.values[part], times_ms[part], None, statuses[part])
                latest_ms = max(latest_ms, int(times_ms[part].max()))
    yield from iter_snapshot()


class HistoryRecorder:
    """Writes every snapshot to `writer`, and retains an evenly spaced subset for the report."""

    def __init__(self, final: Projection, writer: ScoreWriter | None) -> None:
        self._writer = writer
        self._names = final.analysed_features or get_positional_names(len(final.mean))
        leading = np.abs(final.components[:_MAX_PLOTTED_COMPONENTS])
        self._plotted_columns = np.argsort(-leading, kind="stable")[:, :_MAX_PLOTTED_FEATURES]
        self._n_plotted_ratios = min(len(final.components), _MAX_PLOTTED_RATIOS)
        self._points: list[dict[str, Any]] = []
        self._stride, self.n_snapshots = 1, 0
        self._pending: list[Projection] = []

    def add_snapshot(self, projection: Projection) -> None:
        if (self.n_snapshots - 1) % self._stride:
            self._points.pop()  # it was retained only as the latest
        self._points.append(self._build_point(projection))
        if self.n_snapshots == _MAX_PLOTTED_POINTS * self._stride:
            self._points, self._stride = self._points[::2], 2 * self._stride
        self.n_snapshots += 1
        if self._writer:
            self._pending.append(projection.drop_imputation())
            if len(self._pending) * (projection.components.size + 100) > _WRITE_BATCH_VALUES:
                self.flush()

    def flush(self) -> None:
        """Write one row for each component of each pending snapshot."""
        if not (self._writer and self._pending):
            return
        snapshots, self._pending = self._pending, []
        counts = [len(snapshot.components) for snapshot in snapshots]
        times = np.array([snapshot.time for snapshot in snapshots], "datetime64[ms]")
        loadings = np.concatenate([_mask_inactive_features(s) for s in snapshots]).T.copy()
        self._writer.write(
            {
                "time": np.datetime_as_string(times.repeat(counts), timezone="UTC").tolist(),
                "n_observations": np.repeat([s.n_observations for s in snapshots], counts),
                "component": np.concatenate([np.arange(1, count + 1) for count in counts]),
                "variance": np.concatenate([s.explained_variance for s in snapshots]),
                "share": np.concatenate([s.explained_variance_ratio for s in snapshots]),
                **{f"loading_{n}": column for n, column in zip(self._names, loadings, strict=True)},
            }
        )

    def _build_point(self, projection: Projection) -> dict[str, Any]:
        pairs = zip(_mask_inactive_features(projection), self._plotted_columns, strict=False)
        return {
            "time": projection.time,
            "ratios": projection.explained_variance_ratio[: self._n_plotted_ratios].round(4),
            "loadings": [component[columns].round(4) for component, columns in pairs],
        }

    def get_plot_data(self) -> dict[str, Any]:
        """Return the data of static/history.js. `features` names each component's loadings."""
        features = [[self._names[i] for i in columns] for columns in self._plotted_columns]
        return {"points": self._points, "features": features, "n_ratios": self._n_plotted_ratios}


def _mask_inactive_features(projection: Projection) -> np.ndarray:
    """Return the components, with NaN for a feature that has not started or has left the model."""
    components = projection.components.copy()
    components[:, list(projection.pca_result.inactive_features)] = np.nan
    return components
