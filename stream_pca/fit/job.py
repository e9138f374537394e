"""The parameters of one run of `stream-pca fit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stream_pca.decoding.options import InputOptions
from stream_pca.files.options import FileOptions


class FitJob(NamedTuple):
    file: str
    file_options: FileOptions
    input_options: InputOptions
    model_options: dict[str, Any]  # only those that the user set
    model: Path | None
    save: Path | None
    scores: Path | None
    streamed: bool
    report: Path | None
    subsets: Mapping[str, Sequence[str]]
    factors: int | None
    as_json: bool
    alerts: bool = False
    events: Path | None = None
    residuals: bool = False
    history: Path | None = None
    history_period_ms: int | None = None
    target_recall: float | None = None  # set with --recall

    @property
    def needs_fitted_model(self) -> bool:
        """--recall fits its own models, so alone it needs no other."""
        outputs = self.save, self.scores, self.report, self.history, self.subsets, self.factors
        return self.target_recall is None or self.alerts or any(outputs)
