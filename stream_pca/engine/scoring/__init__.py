"""Dispatch of row batches to their models."""
