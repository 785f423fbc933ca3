"""What the rules share: the run, the thresholds, and ways to put figures into words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpunb.analysis.facts import Facts
from gpunb.analysis.series import Series
from gpunb.analysis.tally import Floats
from gpunb.text import listed

if TYPE_CHECKING:
    import pandas as pd

    from gpunb.formats.model import Device

_MOST_NAMED = 8


class Case:
    def __init__(self, facts: Facts, limits: Mapping[str, float]) -> None:
        self.facts, self.contents, self.limits = facts, facts.contents, limits
        self.notes: list[str] = []
        everything = [series.inside() for series in (*facts.gpus, *facts.hosts.values())]
        self.seconds = max(map(seconds_of, everything), default=0)
        self.samples = max((len(series.elapsed) for series in everything), default=0)
        self.is_long_enough = self.seconds >= limits["min_seconds"] and self.samples >= limits["min_samples"]
        self._has_many_workers = len(facts.contents.workers) > 1

    @cached_property
    def gpus(self) -> list[Series]:
        """The job's GPUs. One that is known to be a neighbour's alone is never among them."""
        others = {key for key, _ in self.strangers.groupby(["worker", "gpu"])}
        own = (
            gpu for gpu in self.facts.own_gpus if gpu.key not in others or self.device(gpu).used is not False
        )
        return [series for series in map(Series.inside, own) if len(series.elapsed)]

    @cached_property
    def strangers(self) -> "pd.DataFrame":
        """The sightings of other people's processes that are more than a desktop."""
        seen = self.contents.processes
        return seen[
            seen["mine"].eq(False).fillna(False)
            & ((seen["fb"] >= self.limits["shared_mib"]) | (seen["sm"] >= 10))
        ]

    def device(self, series: Series) -> "Device":
        return self.contents.inventory[series.key]

    def can_judge(self, series: Series, name: str, seconds: float = 0) -> bool:
        known = series.rows(~np.isnan(series.column(name)))
        enough = len(known.elapsed) >= max(1, self.limits["min_samples"])
        return enough and known.weights().sum() >= 0.98 * max(seconds, self.limits["min_seconds"])

    def busy(self, series: Series) -> Series:
        """Return the samples under real load. Under MIG there is no utilisation, so all count."""
        sm = series.column("sm")
        return series if np.isnan(sm).all() else series.rows(sm >= self.limits["low_sm"])

    def names(self, gpus: Sequence[Series]) -> str:
        labels = [f"{gpu.worker} GPU {gpu.gpu}" if self._has_many_workers else str(gpu.gpu) for gpu in gpus]
        more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
        return (
            ("" if self._has_many_workers else "GPU " if len(gpus) == 1 else "GPUs ")
            + listed(labels[:_MOST_NAMED])
            + more
        )

    def subject(self, gpus: Sequence[Series]) -> str:
        return f"{self.names(gpus)} {'was' if len(gpus) == 1 else 'were'}"

    def scope(self, gpus: Sequence[Series]) -> str:
        return "" if all(gpu.worker in self.facts.seen_on for gpu in gpus) else " (device-wide)"


def seconds_of(series: Series) -> float:
    return float(np.ptp(series.elapsed)) if len(series.elapsed) else 0


def mean_of(values: Floats, weights: Floats) -> float:
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=weights[known])) if weights[known].sum() > 0 else math.nan


def median_of(series: Series, name: str) -> float:
    values = series.column(name)
    return math.nan if np.isnan(values).all() else float(np.nanmedian(values))


def peak_of(values: Floats) -> float:
    return float(np.fmax.reduce(values, initial=np.nan))


def spread(values: Iterable[float], unit: str) -> str:
    """Give one figure, or the range of several GPUs' figures."""
    low, high = (f"{extreme(known):,.0f}" for known in [list(values)] for extreme in (min, max))
    return f"{low}{unit}" if low == high else f"{low}–{high}{unit}"
