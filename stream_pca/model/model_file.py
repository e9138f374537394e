"""Reader for the three model file formats."""

from pathlib import Path

from stream_pca.errors import InvalidInputError
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection
from stream_pca.model.serialization.state_format import MAGIC

_ZIP_MAGIC = b"PK"


def read_model(data: bytes) -> PCAModel | Projection:
    """Return a model from its state bytes, or a projection from JSON or an .npz file."""
    if data.startswith(MAGIC):
        return PCAModel.from_bytes(data)
    if data.startswith(_ZIP_MAGIC):
        return Projection.from_npz(data)
    if b"{" not in data[:64]:
        raise InvalidInputError(
            "the file is not a model state, projection JSON or .npz file: "
            "create one with `fit --save` or `model export`"
        )
    return Projection.from_json(data)


def load_model_file(path: Path) -> PCAModel | Projection:
    """As `read_model`, with `path` in each error message."""
    try:
        return read_model(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from error
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from error
