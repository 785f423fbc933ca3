"""A run's frames, one device at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpunb.analysis.tally import Floats, Tally, Totals, WindowTotals, is_inside, longest_step, seconds_inside

if TYPE_CHECKING:
    import pandas as pd

    from gpunb.formats.contents import Contents

_KEYS = ("elapsed", "gpu")


class Series(NamedTuple):
    worker: str
    gpu: int | None
    """None for the host."""
    elapsed: Floats
    columns: dict[str, Floats]
    longest_step: float
    windows: Floats | None = None
    """The stretches of time that count, if not all does."""
    unthinned: Totals | None = None
    """The totals of all samples, where the rows are fewer."""

    @property
    def key(self) -> tuple[str, int]:
        return self.worker, self.gpu or 0

    def column(self, name: str) -> Floats:
        return self.columns[name] if name in self.columns else np.full(len(self.elapsed), np.nan)

    def rows(self, which: slice | NDArray[np.bool_]) -> "Series":
        columns = {name: values[which] for name, values in self.columns.items()}
        return self._replace(elapsed=self.elapsed[which], columns=columns, windows=None, unthinned=None)

    def inside(self) -> "Series":
        return self if self.windows is None else self.rows(is_inside(self.elapsed, self.windows))

    def weights(self) -> Floats:
        """Return the seconds that each sample stands for: half the way to each neighbour, unless over a gap."""
        steps = np.diff(self.elapsed)
        counted = steps if self.windows is None else np.diff(seconds_inside(self.elapsed, self.windows))
        halves = np.where(steps <= self.longest_step, counted / 2, 0)
        return np.asarray(np.append(halves, 0) + np.append(0, halves))[: len(self.elapsed)]

    def tally(self) -> Totals:
        if self.windows is not None:
            return WindowTotals(self.elapsed, self.columns, self.longest_step, self.windows)
        if self.unthinned:
            return self.unthinned
        tally = Tally()
        if len(self.elapsed):
            tally.add(self.elapsed, self.columns, self.longest_step)
        return tally


def series_in(frame: "pd.DataFrame", contents: "Contents", windows: Floats | None = None) -> Iterator[Series]:
    """Split the `df` or the `host` of `contents`."""
    names = [name for name in frame.select_dtypes("number").columns if name not in _KEYS]
    columns = {name: frame[name].to_numpy(np.float64) for name in names}
    elapsed = frame["elapsed"].to_numpy(np.float64)
    gpus = frame["gpu"].to_numpy() if "gpu" in frame else np.full(len(frame), -1)
    codes, workers = frame["worker"].factorize()
    order = np.lexsort((gpus, codes))
    edges = np.flatnonzero((np.diff(codes[order]) != 0) | (np.diff(gpus[order]) != 0)) + 1
    for rows in np.split(order, edges) if len(order) else ():
        worker, gpu = str(workers[codes[rows[0]]]), int(gpus[rows[0]])
        own = {name: values[rows] for name, values in columns.items()}
        step = longest_step(contents.intervals.get(worker), elapsed[rows])
        key = worker, gpu if "gpu" in frame else None
        unthinned = contents.unthinned.get(key) if contents.windows is None else None
        yield Series(*key, elapsed[rows], own, step, windows, unthinned)
