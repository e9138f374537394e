"""The Numba row loop. It imports only this package, `constants` and `jit`, to limit recompiles."""
