"""One device's points for a plot: few however long the run, with every spike and every gap."""

import math
from collections.abc import Mapping
from itertools import groupby

import numpy as np

from gpunb.analysis.tally import PACE_SAMPLES, Floats, Tally, Totals, longest_step
from gpunb.views.means import Means


class Trace:
    def __init__(self, worker: str, gpu: int | None) -> None:
        self.worker, self.gpu = worker, gpu
        self.names: list[str] = []
        """The measurements that have had a reading."""
        self.points: Floats = np.empty((1, 0))
        """Elapsed time in the first row, then a row for each of `names`."""
        self.rewrites = 0
        """Counts the changes that did more than append points."""
        self.latest: dict[str, float] = {}
        self.pace = 0.0
        """The usual time between two samples."""
        self._tally, self._means = Tally(), Means()
        self.totals: Totals = self._tally
        self._untallied: list[tuple[Floats, Mapping[str, Floats], float]] = []
        self._recent: Floats = np.empty(0)
        self._bucket_seconds = 2.0**-7

    def add(self, elapsed: Floats, columns: Mapping[str, Floats], interval: float | None, limit: int) -> None:
        self._recent = np.concatenate((self._recent, elapsed))
        steps = np.diff(self._recent[-len(elapsed) - 1 :])
        is_steady = interval and (not len(steps) or steps.max() <= 3 * interval)
        step = max(0.5, 3 * (interval or 0)) if is_steady else longest_step(interval, self._recent)
        self.pace = interval if is_steady and interval else step / 3
        self._recent = self._recent[-PACE_SAMPLES:].copy()
        if new := [
            name for name, values in columns.items() if name not in self.names and not np.isnan(values).all()
        ]:
            self.names += new
            self.points = np.vstack((self.points, np.full((len(new), self.points.shape[1]), np.nan)))
            self.rewrites += 1
        missing = np.full(len(elapsed), np.nan)
        points = np.array([elapsed, *(columns.get(name, missing) for name in self.names)])
        self.latest = dict(zip(self.names, points[1:, -1].tolist(), strict=True))
        self._untallied.append((elapsed, columns, step))
        if len(self._untallied) > 100 or len(elapsed) > 100:
            self.tally()
        if not is_steady:
            points = _with_gaps(points, steps, step)
        self.points = np.hstack((self.points, points))
        if self.points.shape[1] > limit or (steps < 0).any():
            self.reduce(limit)

    def tally(self) -> Totals:
        """Return the totals, which are brought up to date in batches because that is cheaper."""
        for (step, names), group in groupby(self._untallied, key=lambda piece: (piece[2], tuple(piece[1]))):
            pieces = list(group)
            elapsed = np.concatenate([piece[0] for piece in pieces])
            columns = {name: np.concatenate([piece[1][name] for piece in pieces]) for name in names}
            self._tally.add(elapsed, columns, step)
            self._means.add(elapsed, {name: columns[name] for name in self.names if name in columns})
        self._untallied = []
        return self.totals

    def means(self) -> Means:
        self.tally()
        return self._means

    def reduce(self, limit: int) -> None:
        points = self.points[:, np.argsort(self.points[0], kind="stable")]
        if points.shape[1] > limit:
            # Buckets only ever double, so each new one is made of whole old ones.
            wanted = (points[0, -1] - points[0, 0]) / (0.45 * limit - 1)
            self._bucket_seconds = max(self._bucket_seconds, 2.0 ** math.ceil(math.log2(max(wanted, 1e-6))))
            points = extremes(points, self._bucket_seconds)
        self.points = points
        self.rewrites += 1

    def column(self, name: str) -> Floats:
        return np.asarray(self.points[self.names.index(name) + 1])


def _with_gaps(points: Floats, steps: Floats, longest: float) -> Floats:
    """Put a missing point in the middle of each gap. `steps` may start with the one from the piece before."""
    gaps = np.flatnonzero(steps > longest)
    places = gaps + points.shape[1] - len(steps)
    breaks = np.full((len(points), len(gaps)), np.nan)
    breaks[0] = points[0, places] - steps[gaps] / 2
    return np.insert(points, places, breaks, axis=1)


def extremes(points: Floats, seconds: float) -> Floats:
    """Keep two points a bucket: each measurement's lowest and highest, in the order that they came."""
    count = points.shape[1]
    starts = np.flatnonzero(np.diff(np.floor(points[0] / seconds), prepend=np.nan) != 0)
    sizes = np.diff(starts, append=count)
    reduced = np.empty((len(points), len(starts), 2))
    for values, pairs in zip(points, reduced, strict=True):
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        low_at, high_at = (
            np.minimum.reduceat(
                np.where(values == np.repeat(extreme, sizes), np.arange(count), count), starts
            )
            for extreme in (low, high)
        )
        pairs[:, 0], pairs[:, 1] = np.where(low_at <= high_at, (low, high), (high, low))
    return reduced.reshape(len(points), -1)
