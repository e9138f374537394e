"""The valid settings of a manifold model. It has no imports, so that `--help` stays fast."""

MANIFOLD_METHODS = ("laplacian", "isomap", "lle")
MIN_LANDMARKS = 20
MAX_LANDMARKS = 4000  # a refit takes cubic time and quadratic memory
MAX_NEIGHBORS = 100
