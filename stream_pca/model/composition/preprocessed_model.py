"""The stateful preprocessing stage: a preprocessor, its row history, and the detector behind it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.constants import ACCEPTED, MOSTLY_MISSING, STATUS, TOO_LARGE
from stream_pca.model.detection.detector import Detector
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.model.serialization.named_state import create_state_error


class PreprocessedModel:
    """Has a `Detector`'s `score_and_learn` and `learn`, for input rows.

    An accepted row only enters the history, without scores, if too few rows precede it or if its
    analysed row is mostly missing.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        detector: Detector,
        get_n_learned: Callable[[], int],
        is_mostly_missing: Callable[[NDArray[np.bool_]], bool],
        options: ModelOptions,
        history: F64 | None,
    ) -> None:
        self._preprocessor, self._detector = preprocessor, detector
        self._get_n_learned, self._missing = get_n_learned, options.missing
        self._is_mostly_missing = is_mostly_missing
        self._output_validator = Preprocessor(preprocessor.n_output_features)
        self.history = np.empty((0, preprocessor.n_features)) if history is None else history.copy()
        if len(self.history) > preprocessor.history_length:
            expected = f"<= {preprocessor.history_length}"
            raise create_state_error("the length of array history", expected, len(self.history))

    def score_and_learn(
        self, rows: F64, times_ms: I64, out: F64, start: int, stop: int, residuals: bool = False
    ) -> Sequence[AlarmTransition]:
        transitions: list[AlarmTransition] = []
        for first, last, statuses in self._iter_chunks(rows, start, stop):
            indices, analysed, times = self._consume_rows(
                rows[first:last], times_ms[first:last], statuses
            )
            is_unscored = np.ones(last - first + 1, bool)
            is_unscored[indices] = False
            row, offset = first, 0
            # Each run of consecutive analysed rows ends at an unscored row or at `last`.
            for end in (first + np.flatnonzero(is_unscored)).tolist():
                run_transitions = self._detector.score_and_learn(
                    analysed[offset:], times[offset:], out[row:], 0, end - row, residuals
                )
                transitions += (self._map_to_input(each, row) for each in run_transitions)
                if end < last:
                    ScoreBatch(out).mark_unscored(end, statuses[end - first], self._get_n_learned())
                row, offset = end + 1, offset + end - row
            if (is_skipped := out[first + indices, STATUS] == MOSTLY_MISSING).any():
                batch, skipped = ScoreBatch(out), first + indices[is_skipped]
                batch.status[skipped], batch.n_imputed[skipped] = ACCEPTED, 0
        return transitions

    def learn(self, rows: F64, times_ms: I64, weights: F64 | None = None) -> None:
        for first, last, statuses in self._iter_chunks(rows, 0, len(rows)):
            indices, analysed, times = self._consume_rows(
                rows[first:last], times_ms[first:last], statuses
            )
            self._detector.learn(
                analysed, times, None if weights is None else weights[first + indices]
            )

    def _iter_chunks(
        self, rows: F64, start: int, stop: int
    ) -> Iterator[tuple[int, int, NDArray[np.int8]]]:
        """Yield row ranges and their statuses. Each must be processed before the next is taken."""
        preprocessor = self._preprocessor
        for first, last in preprocessor.iter_chunks(start, stop):
            statuses = preprocessor.classify_rows(rows[first:last], self._missing)
            for part in preprocessor.iter_resolved_ranges(
                rows[first:last], statuses, self._missing, self._is_mostly_missing
            ):
                yield first + part.start, first + part.stop, statuses[part]

    def _consume_rows(
        self, rows: F64, times_ms: I64, statuses: NDArray[np.int8]
    ) -> tuple[I64, F64, I64]:
        """Update the history. Return the indices, values and times of the analysed rows."""
        preprocessor = self._preprocessor
        indices = np.flatnonzero(statuses == ACCEPTED)
        sequence = np.concatenate([self.history, mask_missing_values(rows[indices], self._missing)])
        analysed = preprocessor.transform(sequence)
        self.history = sequence[max(0, len(sequence) - preprocessor.history_length) :].copy()
        is_usable = self._output_validator.classify_rows(analysed, ()) != TOO_LARGE
        indices = indices[len(indices) - len(analysed) :][is_usable]
        times_ms = times_ms[indices] if len(times_ms) else times_ms
        return indices, analysed[is_usable], times_ms

    def _map_to_input(self, transition: AlarmTransition, first_row: int) -> AlarmTransition:
        # Contributions of a kernel's features do not identify input features.
        contributions = () if self._preprocessor.feature_map else transition.contributions
        return transition._replace(row=first_row + transition.row, contributions=contributions)
