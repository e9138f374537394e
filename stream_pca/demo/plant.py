"""A simulated reactor: twelve sensors driven by three latent factors, with a sensor fault."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidOptionsError


class Sensor(NamedTuple):
    name: str
    mean: float
    std: float
    loadings: tuple[float, float, float]  # on production load, ambient temperature, feed strength


SENSORS = (
    Sensor("feed_flow_m3h", 42.0, 2.5, (1.0, 0.0, 0.1)),
    Sensor("feed_temp_c", 24.0, 1.8, (0.0, 1.0, 0.0)),
    Sensor("feed_density_kgm3", 1085.0, 6.0, (0.0, -0.35, 0.9)),
    Sensor("pump_current_a", 63.0, 3.2, (0.95, -0.1, 0.2)),
    Sensor("pump_vibration_mms", 2.8, 0.25, (0.9, 0.1, -0.2)),
    Sensor("reactor_temp_c", 148.0, 2.2, (0.6, 0.4, 0.6)),
    Sensor("reactor_pressure_kpa", 2700.0, 35.0, (0.85, 0.2, 0.35)),
    Sensor("reactor_level_pct", 65.0, 1.5, (-0.9, 0.2, 0.1)),
    Sensor("coolant_flow_m3h", 93.0, 4.0, (0.75, 0.55, 0.15)),
    Sensor("coolant_temp_c", 31.0, 1.4, (0.2, 0.95, 0.0)),
    Sensor("product_ph", 6.9, 0.08, (0.15, 0.0, -0.95)),
    Sensor("product_purity_pct", 97.2, 0.3, (-0.7, -0.55, 0.3)),
)
SENSOR_NAMES = tuple(sensor.name for sensor in SENSORS)
N_FACTORS = 3
FAULT_AT = 2000

_NOISE_STD = 0.25  # independent per sensor, as a fraction of `Sensor.std`
_AR_COEFFICIENT = 0.5  # lag-1 autocorrelation of each factor
# In standard deviations. Biased readings are often in range but break the correlation structure.
_FAULT_BIAS = 2.2
_CHUNK_ROWS = 500
_GOOD_QUALITY = 192  # as in OPC DA
_CSV_START_MS = 1_767_225_600_000  # 2026-01-01T00:00Z

_LOADINGS = np.array([sensor.loadings for sensor in SENSORS]).T
_MIXING = _LOADINGS / np.linalg.norm(_LOADINGS, axis=0) * np.sqrt(1 - _NOISE_STD**2)


def compute_subspace_angle(components: NDArray[np.float64]) -> float:
    """Return the largest principal angle, in degrees, from `components` to the true subspace."""
    true_basis, _ = np.linalg.qr(_MIXING.T)
    cosine = np.linalg.svd(components @ true_basis, compute_uv=False).min()
    return float(np.degrees(np.arccos(min(cosine, 1.0))))


@dataclass(frozen=True)
class Plant:
    """Repeats a cycle of `fault_at` normal rows, then half as many with `faulty_sensor` biased."""

    seed: int = 0
    fault_at: int | None = FAULT_AT
    faulty_sensor: str = "coolant_flow_m3h"

    def __post_init__(self) -> None:
        if self.faulty_sensor not in SENSOR_NAMES:
            raise InvalidOptionsError(
                f"--faulty-sensor {self.faulty_sensor!r} is not a sensor of the plant:"
                f" choose one of {', '.join(SENSOR_NAMES)}"
            )

    def is_faulty(self, row: int) -> bool:
        """Return whether the zero-based `row` has the fault."""
        return self.fault_at is not None and row % (self.fault_at * 3 // 2) >= self.fault_at

    def generate_rows(self) -> Iterator[list[float]]:
        """Yield readings indefinitely, deterministically for a given `seed`."""
        rng = np.random.default_rng(self.seed)
        mean, std = np.array([(sensor.mean, sensor.std) for sensor in SENSORS]).T
        faulty_index = SENSOR_NAMES.index(self.faulty_sensor)
        previous_factors = rng.standard_normal(N_FACTORS)
        for first_row in count(0, _CHUNK_ROWS):
            factors = rng.standard_normal((_CHUNK_ROWS, N_FACTORS)) * np.sqrt(
                1 - _AR_COEFFICIENT**2
            )
            for row_factors in factors:
                row_factors += _AR_COEFFICIENT * previous_factors
                previous_factors = row_factors
            readings = factors @ _MIXING + rng.normal(0, _NOISE_STD, (_CHUNK_ROWS, len(SENSORS)))
            readings[:, faulty_index] += [
                _FAULT_BIAS * self.is_faulty(first_row + i) for i in range(_CHUNK_ROWS)
            ]
            yield from (mean + std * readings).round(4).tolist()


# The demo's fleet. Its console output follows `FEATURED_MACHINE`.
FEATURED_MACHINE = "reactor-2"
FLEET = {
    "reactor-1": Plant(seed=1, fault_at=None),
    FEATURED_MACHINE: Plant(),
    "reactor-3": Plant(seed=3, fault_at=None),
    "reactor-4": Plant(seed=4, fault_at=2600, faulty_sensor="product_ph"),
}


def build_readings(row: list[float], time_ms: int) -> list[dict[str, str | float]]:
    """Return `row` as a plant's gateway publishes it: one message for each sensor."""
    return [
        {"tag": name, "ts": time_ms, "value": value, "quality": _GOOD_QUALITY}
        for name, value in zip(SENSOR_NAMES, row, strict=True)
    ]


def write_long_csv(rows: Iterator[list[float]], file: TextIO) -> None:
    """Write one line for each reading, with one row's readings in each second."""
    writer = csv.DictWriter(file, ["tag", "ts", "value", "quality"], lineterminator="\n")
    writer.writeheader()
    for index, row in enumerate(rows):
        writer.writerows(build_readings(row, _CSV_START_MS + 1000 * index))


def write_csv(rows: Iterator[list[float]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(SENSOR_NAMES)
    writer.writerows(rows)
