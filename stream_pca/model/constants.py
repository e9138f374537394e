"""Constants that the kernels inline. It has no imports, and any edit recompiles the kernels."""

# Squares of larger values, summed over many rows, would overflow a float64.
MAX_MAGNITUDE = 1e100

# Column indices of ScoreBatch.matrix.
STATUS = 0
N_LEARNED = 1
N_SCORES = 2
T2 = 3
SPE = 4
OUTLIER = 5
N_IMPUTED = 6
ANOMALY_SCORE = 7
SCORES = 8

# Values of the STATUS column.
ACCEPTED = 0
MOSTLY_MISSING = 1
TOO_LARGE = 2
NOT_POSITIVE = 3
HAS_MISSING_VALUES = 5
