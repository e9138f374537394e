"""Kernels that rewrite each input format as JSON text for the tokenizer."""
