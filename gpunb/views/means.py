"""Mean values over equal stretches of time, for the heatmap of many GPUs. Extremes would mislead there."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpunb.analysis.tally import Floats

_MOST_BUCKETS = 256


def width_for(seconds: float, buckets: int) -> float:
    """Return a power of two, so that buckets of any two traces line up."""
    return 2.0 ** math.ceil(math.log2(max(seconds / buckets, 2.0**-7)))


class Means:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._buckets: Floats = np.empty(0)
        self._rows: dict[str, int] = {}
        self._totals = np.empty((2, 0, 0), np.float32)
        """Sums and counts, by measurement and bucket."""

    def add(self, elapsed: Floats, columns: Mapping[str, Floats]) -> None:
        for name in columns:
            self._rows.setdefault(name, len(self._rows))
        old = len(self._buckets)
        totals = np.zeros((2, len(self._rows), old + len(elapsed)))
        totals[:, : self._totals.shape[1], :old] = self._totals
        for name, values in columns.items():
            is_known = np.abs(values) < 1e30
            totals[:, self._rows[name], old:] = np.where(is_known, values, 0), is_known
        times = np.concatenate((self._buckets * self.seconds, elapsed))
        self.seconds = max(self.seconds, width_for(float(np.ptp(times)), _MOST_BUCKETS))
        buckets = np.floor(times / self.seconds)
        if (np.diff(buckets) < 0).any():
            order = np.argsort(buckets, kind="stable")
            buckets, totals = buckets[order], totals[:, :, order]
        starts = np.flatnonzero(np.diff(buckets, prepend=np.nan) != 0)
        self._buckets, self._totals = (
            buckets[starts],
            np.add.reduceat(totals, starts, axis=2).astype(np.float32),
        )

    def on_grid(self, names: Sequence[str], grid: "Grid") -> Floats:
        """Return a row of means for each name, NaN where a cell has no reading."""
        places = np.floor(self._buckets * self.seconds / grid.seconds).astype(int) - grid.first
        places = np.clip(places, 0, grid.size - 1)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        sums, counts = np.add.reduceat(self._totals[:, [self._rows[name] for name in names]], starts, axis=2)
        means = np.full((len(names), grid.size), np.nan)
        means[:, places[starts]] = sums / np.where(counts > 0, counts, np.nan)
        return means


class Grid(NamedTuple):
    seconds: float
    first: int
    size: int

    @classmethod
    def over(cls, start: float, end: float, buckets: int, shortest: float) -> "Grid":
        seconds = max(width_for(end - start, buckets), width_for(shortest, 1))
        return cls(
            seconds, math.floor(start / seconds), math.floor(end / seconds) - math.floor(start / seconds) + 1
        )
