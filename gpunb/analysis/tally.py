"""One device's totals and time-weighted means."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

IDLE_SM = 5
"""At or below this utilisation a GPU counts as idle."""
PACE_SAMPLES = 33
"""How many earlier times a reader of pieces keeps for `longest_step`."""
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
    "alloc",
    "reserved",
)
_ROWS = {name: row for row, name in enumerate((*TALLIED, "idle"))}


def longest_step(interval: float | None, elapsed: Floats) -> float:
    """Return the longest time between two samples that is not a gap."""
    steps = np.diff(elapsed)
    steps = steps[steps > 0]
    # A tool that is slower than the interval sets the pace itself; two samples show no pace.
    usual = float(np.median(steps)) if len(steps) > (2 if interval else 0) else 0
    return max(0.5, 3 * max(interval or 0, usual))


class Totals:
    """Neither a gap nor a missing reading counts towards a mean or a total."""

    def __init__(self) -> None:
        self.samples, self.seconds = 0, math.nan
        self._areas, self._seconds, self._sums, self._counts = np.zeros((4, len(_ROWS)))
        self._peaks = np.full(len(_ROWS), np.nan)
        self._counted_joules = 0.0

    def _count(self, values: Floats) -> None:
        self._sums += np.nansum(values, axis=1)
        self._counts += np.count_nonzero(~np.isnan(values), axis=1)
        self._peaks = np.fmax(self._peaks, np.fmax.reduce(values, axis=1, initial=np.nan))
        self.samples += values.shape[1]

    def covered_seconds(self, name: str) -> float:
        return float(self._seconds[_ROWS[name]])

    def mean(self, name: str) -> float:
        row = _ROWS[name]
        if self._seconds[row] > 0:
            return float(self._areas[row] / self._seconds[row])
        return float(self._sums[row] / self._counts[row]) if self._counts[row] else math.nan

    def peak(self, name: str) -> float:
        return float(self._peaks[_ROWS[name]])

    @property
    def counted_joules(self) -> float:
        """What the hardware's counter gives, unless it never moved or failed for part of the time."""
        works = self._counted_joules > 0 and self.covered_seconds("energy") >= 0.99 * self.covered_seconds(
            "pwr"
        )
        return self._counted_joules if works else math.nan

    @property
    def integrated_joules(self) -> float:
        return float(self._areas[_ROWS["pwr"]]) if self.covered_seconds("pwr") > 0 else math.nan

    @property
    def joules(self) -> float:
        return self.integrated_joules if math.isnan(self.counted_joules) else self.counted_joules


def _tallied(count: int, columns: Mapping[str, Floats]) -> Floats:
    values = np.full((len(_ROWS), count), np.nan)
    for name in TALLIED:
        if name in columns:
            values[_ROWS[name]] = columns[name]
    sm = values[_ROWS["sm"]]
    values[_ROWS["idle"]] = np.where(np.isnan(sm), np.nan, 100.0 * (sm <= IDLE_SM))
    return values


def _steps(elapsed: Floats, values: Floats, longest_step: float) -> tuple[Floats, Floats]:
    """Return the area under each step from one sample to the next, and the seconds that count."""
    steps, between = np.diff(elapsed), (values[:, 1:] + values[:, :-1]) / 2
    seconds = np.where((steps > 0) & (steps <= longest_step) & ~np.isnan(between), steps, 0)
    return np.nan_to_num(between) * seconds, seconds


def _rises(counter: Floats) -> Floats:
    return np.asarray(np.fmax(0, np.diff(counter)))  # A step down is a reset.


class Tally(Totals):
    """Takes the samples in any number of pieces."""

    def __init__(self) -> None:
        super().__init__()
        self.first = self._last = self._latest_time = self._counter = math.nan
        self._earliest = self._latest = np.full((len(_ROWS), 1), np.nan)

    def add(self, elapsed: Floats, columns: Mapping[str, Floats], longest_step: float) -> None:
        values = _tallied(len(elapsed), columns)
        if not self.samples:
            self._earliest = values[:, :1].copy()
        self._count(values)
        self._step_through(elapsed, values, longest_step)

    def shift(self, seconds: float) -> None:
        self.first, self._last, self._latest_time = (
            at + seconds for at in (self.first, self._last, self._latest_time)
        )

    def extend(self, later: "Tally", longest_step: float) -> bool:
        """Add another tally, unless it begins before this one ends."""
        if later.first < self._last:
            return False
        self._step_through(np.array([later.first]), later._earliest, longest_step)
        self._areas, self._seconds = self._areas + later._areas, self._seconds + later._seconds
        self._sums, self._counts = self._sums + later._sums, self._counts + later._counts
        self._peaks, self.samples = np.fmax(self._peaks, later._peaks), self.samples + later.samples
        self._counted_joules, self._counter = self._counted_joules + later._counted_joules, later._counter
        self._last, self._latest_time, self._latest = later._last, later._latest_time, later._latest
        self.seconds = self._last - self.first
        return True

    def _step_through(self, elapsed: Floats, values: Floats, longest_step: float) -> None:
        areas, seconds = _steps(
            np.append(self._latest_time, elapsed), np.hstack((self._latest, values)), longest_step
        )
        self._areas += areas.sum(axis=1)
        self._seconds += seconds.sum(axis=1)
        if len(counter := values[_ROWS["energy"], ~np.isnan(values[_ROWS["energy"]])]):
            self._counted_joules += float(_rises(np.append(self._counter, counter)).sum())
            self._counter = float(counter[-1])
        self.first, self._last = (
            min(float(elapsed.min()), self.first),
            max(float(elapsed.max()), self._last),
        )
        self._latest_time, self._latest = float(elapsed[-1]), values[:, -1:].copy()
        self.seconds = self._last - self.first


class WindowTotals(Totals):
    """Of some stretches of time only. A stretch between two samples gets its share of that step."""

    def __init__(
        self, elapsed: Floats, columns: Mapping[str, Floats], longest_step: float, windows: Floats
    ) -> None:
        super().__init__()
        values = _tallied(len(elapsed), columns)
        self._count(values[:, is_inside(elapsed, windows)])
        self.seconds = float(np.diff(windows).sum())

        def share_of(amounts: Floats, times: Floats = elapsed) -> float:
            return float(np.diff(np.interp(windows, times, np.append(0, np.cumsum(amounts)))).sum())

        self._areas, self._seconds = (
            np.array(list(map(share_of, rows))) for rows in _steps(elapsed, values, longest_step)
        )
        if (is_counted := ~np.isnan(values[_ROWS["energy"]])).any():
            self._counted_joules = share_of(_rises(values[_ROWS["energy"], is_counted]), elapsed[is_counted])


def joined(starts: Floats, ends: Floats) -> Floats:
    """Return the stretches that `starts` and `ends` cover, sorted and apart, a row each."""
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    is_first = starts > np.append(-np.inf, reach[:-1])
    return np.column_stack((starts[is_first], reach[np.roll(is_first, -1)]))


def is_inside(times: Floats, windows: Floats) -> NDArray[np.bool_]:
    opened = np.searchsorted(windows[:, 0], times, side="right")
    return np.asarray(opened > np.searchsorted(windows[:, 1], times, side="left"))


def seconds_inside(times: Floats, windows: Floats) -> Floats:
    """Return how much of `windows` has passed by each of `times`."""
    lengths = np.diff(windows)[:, 0]
    passed = np.column_stack((np.cumsum(lengths) - lengths, np.cumsum(lengths))).ravel()
    return np.interp(times, windows.ravel(), passed) if len(windows) else np.zeros(len(times))
