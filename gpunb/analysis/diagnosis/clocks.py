"""GPUs that run slower than they could, or than their peers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpunb.analysis.diagnosis.case import Case, mean_of, median_of, peak_of, spread
from gpunb.analysis.diagnosis.findings import Finding
from gpunb.analysis.series import Series
from gpunb.measurements import THROTTLE_REASONS
from gpunb.text import listed

# A power cap, application clocks and idling are normal.
_FAULT_BITS = (0x8, 0x20, 0x40, 0x80)
_HOTTER_MEMORY = 7
_MOST_STRAGGLERS = 5


def _is_hot(case: Case, busy: Series) -> NDArray[np.bool_]:
    hot = case.limits["hot_celsius"]
    return np.asarray((busy.column("temp") >= hot) | (busy.column("mtemp") >= hot + _HOTTER_MEMORY))


def _throttling(case: Case, series: Series) -> tuple[float, list[str]] | None:
    """Return the share of the busy time that a GPU was held back, and why."""
    # The driver's own word holds at any load; a low clock alone may be the GPU saving power.
    has_bits = not np.isnan(series.column("throttle")).all()
    busy = series.rows(~(series.column("sm") <= case.limits["idle_sm"])) if has_bits else case.busy(series)
    witness = next((name for name in ("throttle", "tviol") if not np.isnan(busy.column(name)).all()), "pclk")
    busy = busy.rows(~np.isnan(busy.column(witness)))
    if len(busy.elapsed) < max(1, case.limits["min_samples"]):
        return None
    bits, violations, clock = (busy.column(name) for name in ("throttle", "tviol", "pclk"))
    if witness == "throttle":
        whole = bits.astype(np.int64)
        is_held = whole & sum(_FAULT_BITS) > 0
        reasons = [THROTTLE_REASONS[bit] for bit in _FAULT_BITS if (whole & bit).any()]
    elif witness == "tviol":
        is_held, reasons = violations > 0, ["heat"]
    else:
        is_slow = 100 * clock < case.limits["slow_clock_pct"] * peak_of(clock)
        is_held, reasons = is_slow & _is_hot(case, busy), ["heat, by the look of it"]
    share = 100 * float(is_held.mean())
    return (share, reasons) if is_held.any() and share >= case.limits["throttled_pct"] else None


def throttled(case: Case) -> Iterator[Finding]:
    held = [(gpu, found) for gpu in case.gpus if (found := _throttling(case, gpu))]
    if not held:
        return
    gpus = [gpu for gpu, _ in held]
    shares = spread((share for _, (share, _) in held), "%")
    reasons = listed(dict.fromkeys(reason for _, (_, own) in held for reason in own))
    clocks = [float(np.nanmin(c)) for gpu in gpus if not np.isnan(c := case.busy(gpu).column("pclk")).all()]
    heat = [value for gpu in gpus if not math.isnan(value := peak_of(gpu.column("temp")))]
    figures = [f"the clock fell to {spread(clocks, ' MHz')}"] if clocks else []
    figures += [f"the core reached {spread(heat, ' °C')}"] if heat else []
    yield Finding(
        "throttled",
        [gpu.key for gpu in gpus],
        f"{case.subject(gpus)} throttled ({reasons}) for {shares} of the busy time"
        + (f": {' and '.join(figures)}." if figures else "."),
        "Check the cooling and the power supply, or tell the machine's administrator.",
    )


def _model_of(case: Case, busy: Series) -> tuple[object, ...]:
    """Only GPUs of one model compare. Without names, the memory's size and clock tell most models apart."""
    if name := case.device(busy).name:
        return (name,)
    return tuple(
        None if math.isnan(value := peak_of(busy.column(key))) else value for key in ("fb_total", "mclk")
    )


def straggler(case: Case) -> Iterator[Finding]:
    groups: dict[tuple[object, ...], list[tuple[Series, Series]]] = {}
    for gpu in case.gpus:
        if len((busy := case.busy(gpu)).elapsed) >= max(
            1, case.limits["min_samples"], 0.2 * len(gpu.elapsed)
        ):
            groups.setdefault(_model_of(case, busy), []).append((gpu, busy))
    for model, group in groups.items():
        if len(group) < 2:
            continue
        found = list(_slow_clocks(case, [busy for _, busy in group], is_model_known=any(model)))
        yield from (found or list(_waited_for(case, [gpu for gpu, _ in group])))[:_MOST_STRAGGLERS]
        if all(math.isnan(median_of(busy, "pclk")) for _, busy in group):
            case.notes.append(
                "The data cannot tell whether one GPU holds up the others: it has no clocks, "
                "and a GPU that waits for its peers reads as busy."
            )


def _slow_clocks(case: Case, group: Sequence[Series], is_model_known: bool) -> Iterator[Finding]:
    units = {"pclk": " MHz", "pwr": " W", "temp": " °C"}
    figures = np.array([[median_of(busy, name) for name in units] for busy in group])
    for place in np.argsort(figures[:, 0]).tolist()[: len(group) // 2]:
        others = np.delete(figures, place, axis=0).T
        peers = [math.nan if np.isnan(values).all() else float(np.nanmedian(values)) for values in others]
        busy, is_slow = group[place], 100 * figures[place, 0] < case.limits["slow_clock_pct"] * peers[0]
        is_hot = _is_hot(case, busy).mean() > 0.5
        # A lightly loaded GPU lowers its own clock, and an unnamed one may be of another model.
        if is_slow and (is_hot or (is_model_known and not median_of(busy, "sm") < 80)):
            pairs = zip(figures[place], peers, units.values(), strict=True)
            compared = [
                f"{own:,.0f}{unit} against {usual:,.0f}"
                for own, usual, unit in pairs
                if not math.isnan(own + usual)
            ]
            yield Finding(
                "straggler",
                [busy.key],
                f"Under load, {case.names([busy])} ran slower than its peers: {listed(compared)}.",
                "If they train together, all wait for it. "
                f"Have its {'cooling' if is_hot else 'power limit and clocks'} checked, or leave that machine out.",
            )


def _waited_for(case: Case, group: Sequence[Series]) -> Iterator[Finding]:
    """Find the one rank that is often without work while the others, waiting for it, read as fully busy."""
    if len(group) < 4 or not all(case.device(gpu).used for gpu in group):
        return
    means = np.array([mean_of(gpu.column("sm"), gpu.weights()) for gpu in group])
    lowest, next_lowest = np.argsort(means)[:2]
    if means[next_lowest] >= 90 and means[lowest] < 0.7 * means[next_lowest]:
        yield Finding(
            "straggler",
            [group[lowest].key],
            f"{case.subject([group[lowest]])} {means[lowest]:.0f}% busy, and its peers {means[next_lowest]:.0f}% or "
            "more, which waiting in an all-reduce also shows as. Clock, power and heat cannot tell why.",
            "If the ranks do the same work, look at this one's input: its share of the data, its cores and its disk.",
        )
