"""Maps each `model` command to a transition of `ModelEntry`."""

from stream_pca.engine.models.entry import EntryState, ModelEntry
from stream_pca.engine.models.feature_schema import find_mismatch, get_model_schema
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.storage.journal import Command
from stream_pca.errors import InvalidInputError
from stream_pca.model.model_file import read_model
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection


def apply_command(store: ModelStore, entry: ModelEntry, command: Command) -> None:
    """Apply `command`, or raise StreamPCAError and leave `entry` unchanged."""
    match command.action:
        case "pin":
            entry.pin(keep_alarm=command.keeps_alarm)
        case "unpin":
            entry.unpin(keep_alarm=command.keeps_alarm)
        case "freeze":
            entry.freeze()
        case "resume":
            entry.resume()
        case "accept":
            entry.accept()
        case "reset":
            entry.reset(store.create_model(entry.schema))
        case "undo-reset":
            if entry.previous_model is None:
                raise InvalidInputError(
                    "nothing to undo: there is no model from before a reset or a load"
                )
            _load_state(store, entry, PCAModel.from_bytes(entry.previous_model))
        case "load":
            _load_file(store, entry, read_model(command.payload))


def _load_file(store: ModelStore, entry: ModelEntry, loaded: PCAModel | Projection) -> None:
    file_schema = get_model_schema(loaded)
    mismatch = find_mismatch(entry.schema, file_schema)
    if mismatch and entry.state is not EntryState.EMPTY:
        raise InvalidInputError(f"the file does not fit this model's rows: {mismatch.message}")
    if isinstance(loaded, PCAModel):
        _load_state(store, entry, loaded)
        return
    # A projection cannot learn, so it is pinned, and a learning model continues beside it.
    pinned_model = PCAModel.from_projection(loaded, store.model_options)
    schema = entry.get_loaded_schema(file_schema)
    needs_new_model = schema != entry.schema if entry.model else not store.settings.fixed
    entry.load_projection(pinned_model, store.create_model(schema) if needs_new_model else None)


def _load_state(store: ModelStore, entry: ModelEntry, model: PCAModel) -> None:
    store.configure_loaded_model(model)
    entry.load_state(model)
