"""Pickles written by release 0.1.0 call `stream_pca.model.model.Model.from_bytes`."""

from stream_pca.model.pca_model import PCAModel

Model = PCAModel
