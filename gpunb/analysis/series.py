"""A run's frames, one device at a time."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpunb.analysis.tally import Floats, Tally, longest_step

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ("elapsed", "gpu")


class Series(NamedTuple):
    worker: str
    gpu: int | None
    """None for the host."""
    elapsed: Floats
    columns: dict[str, Floats]
    longest_step: float

    def weights(self) -> Floats:
        """Return the seconds that each sample stands for: half the way to each neighbour, unless over a gap."""
        steps = np.diff(self.elapsed)
        halves = np.where(steps <= self.longest_step, steps / 2, 0)
        return np.asarray(np.append(halves, 0) + np.append(0, halves))

    def tally(self) -> Tally:
        tally = Tally()
        if len(self.elapsed):
            tally.add(self.elapsed, self.columns, self.longest_step)
        return tally


def series_in(frame: "pd.DataFrame", intervals: Mapping[str, float | None]) -> Iterator[Series]:
    """Split `run.df` or `run.host`. `intervals` gives each worker's, where its log states one."""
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
        step = longest_step(intervals.get(worker), elapsed[rows])
        yield Series(worker, gpu if "gpu" in frame else None, elapsed[rows], own, step)
