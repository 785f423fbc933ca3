"""Where the time went, by line, and what the GPU did meanwhile."""

import math

import numpy as np
import pandas as pd

from gpunb.analysis.facts import Facts
from gpunb.analysis.tally import IDLE_SM, Floats, is_inside, joined, seconds_inside

# A reading of utilisation is a mean over as much as this, so the first of a stretch speak of the line before.
DRIVER_WINDOW_SECONDS, SIMULATED_WINDOW_SECONDS = 1.0, 0.25
_ONE_LOOK_SECONDS, _MOST_GLIMPSED = 0.17, 0.05
WAITS = "Waits for the GPU: this is work that earlier lines queued."
_IDENTITY = ["line", "source", "function", "waits", "loads"]


def line_table(facts: Facts) -> pd.DataFrame:
    """Return a row a line, the longest first, with its `waits` and `loads` flags."""
    contents, stretches = facts.contents, facts.contents.stretches
    seconds = stretches["end"] - stretches["start"]
    if contents.windows is not None:
        start, end = (seconds_inside(stretches[key].to_numpy(), contents.windows) for key in ("start", "end"))
        seconds = pd.Series(np.asarray(end - start))
    stretches = stretches.assign(seconds=seconds)[seconds > 0]
    window = SIMULATED_WINDOW_SECONDS if contents.is_simulated else DRIVER_WINDOW_SECONDS
    rows = [
        (*own[_IDENTITY].iloc[0], own["seconds"].sum(), _utilisation(facts, own, window))
        for _, own in stretches.groupby(_IDENTITY, dropna=False, sort=False)
    ]
    table = pd.DataFrame(rows, columns=[*_IDENTITY, "seconds", "sm"])
    table = table.astype(
        {"line": "int64", "seconds": "float64", "sm": "float64", "waits": "bool", "loads": "bool"}
    )
    table["share"] = table["seconds"] / table["seconds"].sum()
    table["waits"] &= ~(table["sm"] <= IDLE_SM)  # Whatever it waits for, it is not an idle GPU.
    table["note"] = np.where(table["waits"], WAITS, "")
    table = table.sort_values("seconds", ascending=False, ignore_index=True)
    return table[["line", "source", "seconds", "share", "sm", "function", "note", "waits", "loads"]]


def _utilisation(facts: Facts, stretches: pd.DataFrame, window: float) -> float:
    """Return the mean of the busiest of the job's GPUs, if the line mostly ran in stretches that are long enough."""
    lengths = stretches["end"] - stretches["start"]
    long = stretches[lengths > window]
    if lengths[lengths > window].sum() < lengths.sum() / 2:
        return math.nan
    # Where the lines in between are mostly seen by one look only, many more went unseen inside the stretches.
    between = stretches["start"].to_numpy()[1:] - stretches["end"].to_numpy()[:-1]
    if (
        len(between)
        and np.median(between) < _ONE_LOOK_SECONDS
        and between.sum() > _MOST_GLIMPSED * lengths.sum()
    ):
        return math.nan
    windows: Floats = joined(long["start"].to_numpy() + window, long["end"].to_numpy())
    readings = (series.column("sm")[is_inside(series.elapsed, windows)] for series in facts.own_gpus)
    return max((float(np.nanmean(sm)) for sm in readings if not np.isnan(sm).all()), default=math.nan)
