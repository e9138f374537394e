"""Numba helpers shared by the model, the decoder and the record batch codec."""
