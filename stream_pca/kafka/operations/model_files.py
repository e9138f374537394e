"""Moves models between files and a running pipeline."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from stream_pca.errors import InvalidInputError
from stream_pca.files.atomic import atomic_write, translate_write_errors
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.operations.model_reader import read_projection_at, read_published_models
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.model.compression.version_map import VersionMap
from stream_pca.model.model_file import load_model_file, read_model
from stream_pca.model.projection import Projection


class ExportedModel(NamedTuple):
    content: bytes
    version: int

    def save(self, path: Path) -> None:
        with translate_write_errors(path), atomic_write(path) as temporary_path:
            temporary_path.write_bytes(self.content)


async def export_projection(
    cluster: Cluster,
    names: TopicNames,
    model: str,
    version: int | None,
    time_ms: int | None,
    file_name: str,
) -> ExportedModel:
    """Serialize a published version, as .npz if `file_name` has that suffix and else as JSON."""
    if time_ms is None:
        projection = (await read_published_models(cluster, names)).get_projection(model, version)
    else:
        projection = await read_projection_at(cluster, names, model, time_ms)
    if file_name.lower().endswith(".npz"):
        return ExportedModel(projection.to_npz(), projection.version)
    return ExportedModel(_encode_json(projection.to_export_dict()), projection.version)


def _encode_json(document: dict[str, Any]) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def export_version_map(
    version_map: VersionMap, old: Projection, new: Projection, file_name: str
) -> ExportedModel:
    """Serialize the map, with the same keys and formats as a projection's `A` and `b`."""
    document: dict[str, Any] = {
        "A": version_map.matrix,
        "b": version_map.offset,
        "unit_length": new.unit_length,
        "int8_scale": new.int8_scale,
        "old_int8_scale": old.int8_scale,
        "old_version": old.version,
        "version": new.version,
        "overlap": version_map.overlap,
    }
    if not file_name.lower().endswith(".npz"):
        return ExportedModel(_encode_json(document), new.version)
    np.savez(file := io.BytesIO(), **document)
    return ExportedModel(file.getvalue(), new.version)


def read_projection_file(path: Path) -> Projection:
    """Return the projection of a model file of any format."""
    stored = load_model_file(path)
    if (projection := stored if isinstance(stored, Projection) else stored.snapshot()) is None:
        raise InvalidInputError(f"the model in {path} has learned no rows")
    return projection


def read_model_file(path: Path) -> bytes:
    """Return the file's content, after validating it so that an error needs no worker."""
    content = path.read_bytes()
    read_model(content)
    return content
