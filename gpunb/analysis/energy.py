"""What a run's GPUs consumed."""

import math
from numbers import Real

import pandas as pd

from gpunb.analysis.facts import Facts
from gpunb.analysis.summary import labelled
from gpunb.analysis.tally import Totals
from gpunb.text import duration, energy

_JOULES_A_KWH = 3.6e6
_DISAGREEMENT = 0.15
_LEAST_SECONDS = 2


def energy_table(facts: Facts, price: float | None, co2: float | None) -> pd.DataFrame:
    for name, rate in (("price", price), ("co2", co2)):
        if rate is not None and not (isinstance(rate, Real) and 0 <= rate < math.inf):
            raise ValueError(f"{name}= takes an amount for one kWh, of 0 or more, not {rate!r}.")
    rows = []
    for series in facts.own_gpus:
        tally = series.tally()
        method = (
            "none"
            if math.isnan(tally.joules)
            else "integrated power"
            if math.isnan(tally.counted_joules)
            else "counter"
        )
        rows.append((*series.key, tally.joules, tally.joules / _JOULES_A_KWH, method, _caveat(tally, method)))
    table = pd.DataFrame(rows, columns=["worker", "gpu", "joules", "kwh", "method", "note"])
    table = table.astype({"gpu": "int64", "joules": "float64", "kwh": "float64"})
    for column, rate in (("cost", price), ("co2_kg", co2)):
        if rate is not None:
            table.insert(len(table.columns) - 1, column, table["kwh"] * rate)
    return labelled(table, facts)


def _caveat(tally: Totals, method: str) -> str:
    missing = tally.seconds - tally.covered_seconds("pwr")
    is_covered = missing <= 0.02 * tally.seconds
    if method == "none":
        return "The log has neither an energy counter nor two readings of power."
    if method != "counter":
        return "" if is_covered else f"Leaves out {duration(missing)} without readings."
    if (
        is_covered
        and tally.seconds >= _LEAST_SECONDS
        and abs(tally.integrated_joules / tally.joules - 1) > _DISAGREEMENT
    ):
        return f"The counter disagrees with integrated power, which gives {energy(tally.integrated_joules)}."
    return ""
