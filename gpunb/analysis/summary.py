"""A run's totals and time-weighted means."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpunb.analysis.facts import Facts
from gpunb.analysis.series import Series
from gpunb.analysis.tally import joined
from gpunb.text import listed

_PERCENTILES = (5, 50, 95)
_FIGURES = (
    *("seconds", "samples", "sm_mean", *(f"sm_p{percent}" for percent in _PERCENTILES), "idle_pct"),
    *("fb_max", "fb_total", "fb_headroom", "pwr_mean", "pwr_max", "temp_max", "joules"),
)
_TYPES = {**dict.fromkeys((*_FIGURES, "alloc_peak"), "float64"), "samples": "int64"}
_PEAK = ("alloc_peak", "alloc_peak_method")
# Several GPUs make one row: totals add up, and utilisation shows its range rather than one average alone.
_ACROSS_GPUS: dict[str, Any] = {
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
    ways = {"gpu": _by_gpu, "span": _by_span, "worker": _by_worker}
    if by not in ways:
        raise ValueError(f"Cannot summarise by {by!r}. Choose from: {listed(ways)}.")
    table = ways[by](facts)
    if _PEAK[0] in table and table[_PEAK[0]].isna().all():
        table = table.drop(columns=list(_PEAK))
    return labelled(table, facts)


def labelled(table: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    return table.assign(simulated=True) if facts.contents.is_simulated else table


def across_gpus(facts: Facts, key: str) -> pd.DataFrame:
    """Combine the job's own GPUs by `worker`, or into one row for the whole `run`."""
    table = _table(facts, facts.own_gpus).assign(run="")
    table["pwr_mean"] *= _power_shares(facts)
    combined: pd.DataFrame = table.groupby(key, sort=False).agg(**_ACROSS_GPUS)
    return combined.reset_index()


def _power_shares(facts: Facts) -> list[float]:
    """A card's power passes to another MIG slice when a rank ends, so each slice's mean counts for its time."""
    inventory = facts.contents.inventory
    slices = {
        gpu.key: gpu.tally() for gpu in facts.own_gpus if (inventory[gpu.key].uuid or "").startswith("MIG")
    }
    seconds = max((tally.covered_seconds("fb") for tally in slices.values()), default=0)
    return [
        min(1, slices[gpu.key].covered_seconds("pwr") / seconds) if gpu.key in slices and seconds else 1
        for gpu in facts.own_gpus
    ]


def _by_gpu(facts: Facts) -> pd.DataFrame:
    return _table(facts, facts.gpus)


def _by_worker(facts: Facts) -> pd.DataFrame:
    return across_gpus(facts, "worker")


def _table(facts: Facts, gpus: Sequence[Series]) -> pd.DataFrame:
    rows = [(*series.key, *_figures_of(series, facts.contents.peaks.get(series.key))) for series in gpus]
    return pd.DataFrame(rows, columns=["worker", "gpu", *_FIGURES, *_PEAK]).astype({**_TYPES, "gpu": "int64"})


def _by_span(facts: Facts) -> pd.DataFrame:
    rows, own_gpus = [], facts.own_gpus
    for (name, worker), spans in facts.contents.spans.groupby(["name", "worker"], sort=False):
        windows = joined(spans["start"].to_numpy(), spans["end"].to_numpy())
        # A notebook's spans also cover the workers of its cluster.
        gpus = [series for series in own_gpus if series.worker == worker] or own_gpus
        for series in gpus:
            exact = (
                max((peaks.get(series.gpu, 0) for peaks in spans["peaks"]), default=0)
                if series.worker == worker
                else 0
            )
            # Spans that share a name show the allocator's peak only if none was sampled higher.
            rows.append(
                (name, len(spans), *series.key, *_figures_of(series._replace(windows=windows), exact))
            )
        if not gpus:
            rows.append(
                (name, len(spans), worker, None, np.diff(windows).sum(), 0, *[math.nan] * len(_FIGURES))
            )
    columns = ["span", "count", "worker", "gpu", *_FIGURES, *_PEAK]
    return pd.DataFrame(rows, columns=columns).astype({**_TYPES, "count": "int64", "gpu": "Int64"})


def _figures_of(series: Series, exact_peak: float | None) -> tuple[object, ...]:
    tally = series.tally()
    sampled = tally.peak("alloc")
    is_exact = exact_peak and not sampled > exact_peak + 0.1
    return (
        *(tally.seconds, tally.samples, tally.mean("sm"), *_percentiles(series), tally.mean("idle")),
        *(tally.peak("fb"), tally.peak("fb_total"), tally.peak("fb_total") - tally.peak("fb")),
        *(tally.mean("pwr"), tally.peak("pwr"), tally.peak("temp"), tally.joules),
        *((exact_peak, "allocator") if is_exact else (sampled, None if math.isnan(sampled) else "sampled")),
    )


def _percentiles(series: Series) -> list[float]:
    sm, weights = series.column("sm"), series.weights()
    if not weights[~np.isnan(sm)].any():  # Lone samples count alike.
        sm = series.inside().column("sm")
        weights = np.ones(len(sm))
    counted = np.flatnonzero(~np.isnan(sm) & (weights > 0))
    if not len(counted):
        return [math.nan] * len(_PERCENTILES)
    order = counted[np.argsort(sm[counted])]
    reached = np.cumsum(weights[order])
    return [
        float(sm[order[np.searchsorted(reached, reached[-1] * percent / 100)]]) for percent in _PERCENTILES
    ]
