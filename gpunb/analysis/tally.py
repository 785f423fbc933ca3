"""One device's totals and time-weighted means, from its samples in any number of pieces."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

IDLE_SM = 5
"""At or below this utilisation a GPU counts as idle."""
TALLIED = (
    "sm",
    "mem",
    "fb",
    "fb_total",
    "fb_pct",
    "pwr",
    "temp",
    "energy",
    "cpu",
    "cpu_limit",
    "ram",
    "ram_limit",
)
_ROWS = {name: row for row, name in enumerate((*TALLIED, "idle"))}


def longest_step(interval: float | None, elapsed: Floats) -> float:
    """Return the longest time between two samples that is not a gap."""
    steps = np.diff(elapsed)
    steps = steps[steps > 0]
    # A tool that is slower than the interval sets the pace itself; two samples show no pace.
    usual = float(np.median(steps)) if len(steps) > (2 if interval else 0) else 0
    return max(0.5, 3 * max(interval or 0, usual))


class Tally:
    """Neither a gap nor a missing reading counts towards a mean or a total."""

    def __init__(self) -> None:
        self.samples = 0
        self._first = self._last = math.nan
        self._latest = np.full((len(_ROWS), 1), np.nan)
        self._areas, self._seconds, self._sums, self._counts = np.zeros((4, len(_ROWS)))
        self._peaks = np.full(len(_ROWS), np.nan)
        self._counter = math.nan
        self._counted_joules = 0.0

    def add(self, elapsed: Floats, columns: Mapping[str, Floats], longest_step: float) -> None:
        values = np.full((len(_ROWS), len(elapsed)), np.nan)
        for name in TALLIED:
            if name in columns:
                values[_ROWS[name]] = columns[name]
        sm = values[_ROWS["sm"]]
        values[_ROWS["idle"]] = np.where(np.isnan(sm), np.nan, 100.0 * (sm <= IDLE_SM))
        steps = np.diff(elapsed, prepend=self._last)
        between = (values + np.hstack((self._latest, values[:, :-1]))) / 2
        weights = np.where((steps > 0) & (steps <= longest_step) & ~np.isnan(between), steps, 0)
        self._areas += np.nansum(between * weights, axis=1)
        self._seconds += weights.sum(axis=1)
        self._sums += np.nansum(values, axis=1)
        self._counts += np.count_nonzero(~np.isnan(values), axis=1)
        self._peaks = np.fmax(self._peaks, np.fmax.reduce(values, axis=1))
        self._count_energy(values[_ROWS["energy"]])
        self._first = min(float(elapsed.min()), self._first)
        self._last, self._latest = float(elapsed[-1]), values[:, -1:]
        self.samples += len(elapsed)

    def _count_energy(self, counter: Floats) -> None:
        if len(counter := counter[~np.isnan(counter)]):
            steps = np.diff(counter, prepend=self._counter)
            self._counted_joules += float(steps[steps > 0].sum())  # A step down is a reset.
            self._counter = float(counter[-1])

    @property
    def seconds(self) -> float:
        return self._last - self._first

    def mean(self, name: str) -> float:
        row = _ROWS[name]
        if self._seconds[row] > 0:
            return float(self._areas[row] / self._seconds[row])
        return float(self._sums[row] / self._counts[row]) if self._counts[row] else math.nan

    def peak(self, name: str) -> float:
        return float(self._peaks[_ROWS[name]])

    @property
    def counted_joules(self) -> float:
        """What the hardware's counter gives. One that never moved does not work, or the run was too short."""
        return self._counted_joules or math.nan

    @property
    def integrated_joules(self) -> float:
        return float(self._areas[_ROWS["pwr"]]) if self._seconds[_ROWS["pwr"]] > 0 else math.nan

    @property
    def joules(self) -> float:
        return self._counted_joules or self.integrated_joules
