"""Exact principal component analysis on Kafka streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_pca.errors import (
    DataLossError,
    InvalidInputError,
    InvalidOptionsError,
    StreamPCAError,
    UnavailableError,
)

if TYPE_CHECKING:
    from stream_pca.kafka.model_table import ModelTable
    from stream_pca.kafka.operations.model_reader import read_models
    from stream_pca.kafka.operations.output_reader import read_alerts, read_scores
    from stream_pca.model.estimator import StreamingPCA
    from stream_pca.model.estimators.manifold import StreamingManifold
    from stream_pca.model.projection import Projection
    from stream_pca.model.results import Result, Results
    from stream_pca.records.messages import Alert, Score

__all__ = [
    "Alert",
    "DataLossError",
    "InvalidInputError",
    "InvalidOptionsError",
    "ModelTable",
    "Projection",
    "Result",
    "Results",
    "Score",
    "StreamPCAError",
    "StreamingManifold",
    "StreamingPCA",
    "UnavailableError",
    "read_alerts",
    "read_models",
    "read_scores",
]

# Imported on first access, so that `stream-pca --help` loads neither Numba nor aiokafka.
_LAZY_EXPORTS = {
    "Alert": "stream_pca.records.messages",
    "ModelTable": "stream_pca.kafka.model_table",
    "Projection": "stream_pca.model.projection",
    "Result": "stream_pca.model.results",
    "Results": "stream_pca.model.results",
    "Score": "stream_pca.records.messages",
    "StreamingManifold": "stream_pca.model.estimators.manifold",
    "StreamingPCA": "stream_pca.model.estimator",
    "read_alerts": "stream_pca.kafka.operations.output_reader",
    "read_models": "stream_pca.kafka.operations.model_reader",
    "read_scores": "stream_pca.kafka.operations.output_reader",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'stream_pca' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
