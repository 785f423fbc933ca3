"""A run's totals and time-weighted means."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpunb.analysis.facts import Facts
from gpunb.analysis.series import Series
from gpunb.text import listed

_PERCENTILES = (5, 50, 95)
_FIGURES = (
    *("seconds", "samples", "sm_mean", *(f"sm_p{percent}" for percent in _PERCENTILES), "idle_pct"),
    *("fb_max", "fb_total", "fb_headroom", "pwr_mean", "pwr_max", "temp_max", "joules"),
)
# Several GPUs make one row: totals add up, and utilisation shows its range rather than one average alone.
_ACROSS_GPUS = {
    "gpus": ("gpu", "size"),
    "seconds": ("seconds", "max"),
    "samples": ("samples", "max"),
    "sm_mean": ("sm_mean", "mean"),
    "sm_mean_lowest": ("sm_mean", "min"),
    "sm_mean_highest": ("sm_mean", "max"),
    "idle_pct": ("idle_pct", "mean"),
    "fb_max": ("fb_max", "max"),
    "fb_headroom": ("fb_headroom", "min"),
    "pwr_mean": ("pwr_mean", lambda values: values.sum(min_count=1)),
    "temp_max": ("temp_max", "max"),
    "joules": ("joules", lambda values: values.sum(min_count=1)),
}


def summarise(facts: Facts, by: str) -> pd.DataFrame:
    ways = {"gpu": _by_gpu, "worker": _by_worker}
    if by not in ways:
        raise ValueError(f"Cannot summarise by {by!r}. Choose from: {listed(ways)}.")
    return ways[by](facts).assign(**{"simulated": True} if facts.is_simulated else {})


def _by_gpu(facts: Facts) -> pd.DataFrame:
    return _table(facts.gpus)


def _by_worker(facts: Facts) -> pd.DataFrame:
    return _table(facts.own_gpus).groupby("worker", sort=False).agg(**_ACROSS_GPUS).reset_index()


def _table(gpus: Sequence[Series]) -> pd.DataFrame:
    rows = [(series.worker, series.gpu, *figures_of(series)) for series in gpus]
    types = {**dict.fromkeys(_FIGURES, "float64"), "gpu": "int64", "samples": "int64"}
    return pd.DataFrame(rows, columns=["worker", "gpu", *_FIGURES]).astype(types)


def figures_of(series: Series) -> tuple[float, ...]:
    tally = series.tally()
    return (
        *(tally.seconds, tally.samples, tally.mean("sm"), *_percentiles(series), tally.mean("idle")),
        *(tally.peak("fb"), tally.peak("fb_total"), tally.peak("fb_total") - tally.peak("fb")),
        *(tally.mean("pwr"), tally.peak("pwr"), tally.peak("temp"), tally.joules),
    )


def _percentiles(series: Series) -> list[float]:
    sm = series.columns.get("sm", np.full(len(series.elapsed), np.nan))
    order = np.argsort(sm)[: np.count_nonzero(~np.isnan(sm))]
    if not len(order):
        return [math.nan] * len(_PERCENTILES)
    weights = series.weights()[order]
    reached = np.cumsum(weights if weights.any() else np.ones(len(order)))
    return [
        float(sm[order[np.searchsorted(reached, reached[-1] * percent / 100)]]) for percent in _PERCENTILES
    ]
