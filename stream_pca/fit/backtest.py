"""Scores a file's rows as a worker does, by operating mode, and collects the alarms."""

from collections.abc import Sequence

import numpy as np

from stream_pca.decoding.options import InputOptions
from stream_pca.engine.alarms.modes import ModeColumn, format_mode
from stream_pca.files.arrow import to_list
from stream_pca.files.table import Block, Table
from stream_pca.model.constants import ACCEPTED
from stream_pca.model.detection.events import MAX_MODES, AlarmTransition
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import I64
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.monitor.backtest import Backtest
from stream_pca.records.messages import DEFAULT_MODEL, Alert, Suspect


class FileBacktest:
    """One pass over `table`. Its blocks must have the columns in `labels`."""

    def __init__(self, table: Table, options: InputOptions, has_times: bool) -> None:
        self.backtest = Backtest("row", has_times)
        self._source, self._n_rows = table.source, 0
        mode_field = options.mode_field
        self.labels = (
            [table.columns.resolve_label(mode_field, "--mode-field")] if mode_field else []
        )
        self._skipped_modes = frozenset(map(format_mode, options.skip_modes))
        self._mode = ""

    def score_block(
        self, model: PCAModel, block: Block, times_ms: I64, residuals: bool = False
    ) -> tuple[ScoreBatch, Sequence[AlarmTransition]]:
        """With `residuals`, they are in the last columns of the batch."""
        n_columns = model.max_scores + residuals * model.n_analysed_features
        batch = ScoreBatch.allocate(len(block.values), n_columns)
        transitions: list[AlarmTransition] = []
        for row_mode, start, stop in self._find_runs(block):
            self._select_mode(model, row_mode or self._mode, block.line_numbers[start])
            if self._mode in self._skipped_modes:
                batch.mark_unscored(slice(start, stop), ACCEPTED)
                continue
            for transition in model.score_and_learn(
                block.values, times_ms, batch.matrix, start, stop, residuals
            ):
                transitions.append(transition)
                self.backtest.add_alert(self._build_alert(model, transition, times_ms))
        self._n_rows += len(batch)
        return batch, transitions

    def _find_runs(self, block: Block) -> list[tuple[str, int, int]]:
        if not self.labels:
            return [("", 0, len(block.values))]
        indices = np.arange(len(block.values))
        return list(ModeColumn(indices, to_list(block.labels[self.labels[0]])).iter_runs(indices))

    def _select_mode(self, model: PCAModel, mode: str, line_number: int) -> None:
        self._mode = mode
        if detector := model.dynamic_detector:
            is_new = mode not in detector.modes and mode not in self._skipped_modes
            if is_new and len(detector.modes) >= MAX_MODES:
                message = f"--mode-field has over {MAX_MODES} values: choose a column of modes"
                raise self._source.build_error(line_number, message)
            detector.select_mode(mode)

    def _build_alert(self, model: PCAModel, transition: AlarmTransition, times_ms: I64) -> Alert:
        return Alert(
            transition.state,
            DEFAULT_MODEL,
            version=0,
            partition=0,
            offset=self._n_rows + transition.row + 1,  # from 1, as in the report
            timestamp=int(times_ms[transition.row]) if len(times_ms) else 0,
            outliers=transition.n_outliers,
            t2=None,
            spe=None,
            features=[
                Suspect(
                    model.get_feature_name(item.feature), item.observed, item.expected, item.share
                )
                for item in transition.contributions
            ],
            kind=transition.kind,
            started_at=transition.started_ms,
            mode=self._mode,
        )
