"""GPUs that do no work, or wait for it."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpunb.analysis.diagnosis.case import Case, mean_of, seconds_of, spread
from gpunb.analysis.diagnosis.findings import Finding
from gpunb.analysis.lines import line_table
from gpunb.analysis.series import Series
from gpunb.text import duration

_BURSTS = 5
_PAUSES_FORGIVEN = 2
_SHORTEST_PAUSE_SECONDS = 3


def _share_above(series: Series, sm: float) -> float:
    values = series.column("sm")
    return 100 * mean_of(np.where(np.isnan(values), np.nan, values > sm), series.weights())


def _is_unused(case: Case, series: Series) -> bool:
    # A GPU that the job keeps coming back to is starved, however briefly it works each time.
    bursts = np.count_nonzero(np.diff((series.column("sm") > case.limits["idle_sm"]).astype(int)) > 0)
    is_starved = case.device(series).used and bursts >= _BURSTS
    return not is_starved and _share_above(series, case.limits["idle_sm"]) < case.limits["unused_pct"]


def unused(case: Case) -> Iterator[Finding]:
    judged = [gpu for gpu in case.gpus if case.can_judge(gpu, "sm")]
    if lacking := [gpu for gpu in case.gpus if np.isnan(gpu.column("sm")).all()]:
        case.notes.append(f"The log has no utilisation for {case.names(lacking)}, so that is not judged.")
    idle = [gpu for gpu in judged if _is_unused(case, gpu)]
    works = len(idle) < len(judged)
    # gpunb's own log knows which GPUs were the job's to use; on a shared server, the others are no fault.
    idle = [gpu for gpu in idle if gpu.worker not in case.facts.recorded_workers or case.device(gpu).allotted]
    if idle and (works or case.seconds >= case.limits["unused_seconds"]):
        shares = spread((100 - _share_above(gpu, case.limits["idle_sm"]) for gpu in idle), "%")
        working = [gpu for gpu in judged if not _is_unused(case, gpu)]
        yield Finding(
            "unused",
            [gpu.key for gpu in idle],
            f"{case.subject(idle)} idle for {shares} of {duration(case.seconds)}{case.scope(idle)}"
            + (f", while {case.names(working)} worked." if works else "."),
            "If the job should use them, start one process for each, as torchrun does; if not, ask for fewer GPUs."
            if works
            else "If the job should have used a GPU, check that the model and its data were moved to it.",
        )


def _working_stretch(case: Case, series: Series) -> Series | None:
    """Return the samples from the first work to the last, if the GPU was starved all through them."""
    idle_sm, active = case.limits["idle_sm"], np.flatnonzero(series.column("sm") > case.limits["idle_sm"])
    if not len(active) or _is_unused(case, series):
        return None
    stretch = series.rows(slice(active[0], active[-1] + 1))
    sm, weights = stretch.column("sm"), stretch.weights()
    # A checkpoint or a validation is a pause, not starvation, so the longest pauses don't count.
    edges = np.flatnonzero(np.diff(sm <= idle_sm, prepend=False, append=False)).reshape(-1, 2)
    reached = np.append(0, np.cumsum(weights))
    lengths = reached[edges[:, 1]] - reached[edges[:, 0]]
    for pause in np.argsort(lengths)[-_PAUSES_FORGIVEN:]:
        if lengths[pause] >= _SHORTEST_PAUSE_SECONDS:
            weights[slice(*edges[pause])] = 0
    weights[np.isnan(sm)] = 0
    if not case.can_judge(stretch, "sm") or weights.sum() < 0.98 * case.limits["min_seconds"]:
        return None
    # A slow start-up is over by the last third, and a final validation has not begun by the second.
    third = np.minimum(2, (3 * np.cumsum(weights) / weights.sum()).astype(int))
    is_low = (mean_of(sm, weights * (third == part)) < case.limits["low_sm"] for part in (1, 2))
    return stretch if all(is_low) and mean_of(sm, weights) < case.limits["low_sm"] else None


def starved(case: Case) -> Iterator[Finding]:
    low = [stretch for gpu in case.gpus if (stretch := _working_stretch(case, gpu))]
    if not low:
        return
    idle_shares = [100 - _share_above(gpu, case.limits["idle_sm"]) for gpu in low]
    means = spread((mean_of(gpu.column("sm"), gpu.weights()) for gpu in low), "%")
    is_mostly_idle = min(idle_shares) >= 25
    symptom = (
        f"{case.subject(low)} idle {spread(idle_shares, '%')} of the time, at {means} mean utilisation"
        if is_mostly_idle
        else f"{case.subject(low)} at {means} mean utilisation"
    ) + f" over {duration(max(map(seconds_of, low)))}{case.scope(low)}"
    cause, advice = _host_bottleneck(case, low)
    line, loads = _slowest_line(case)
    if not advice and loads:
        advice = "Load the data ahead of the GPU: more DataLoader workers, prefetching, or preprocessing done once."
    yield Finding(
        "input-bound" if advice else "low-utilization",
        [gpu.key for gpu in low],
        f"{symptom}{cause}.{line}",
        advice
        or "Give it more work at a time: a larger batch, fewer waits such as .item(), or a faster input pipeline.",
    )


def _host_bottleneck(case: Case, low: Sequence[Series]) -> tuple[str, str]:
    if (host := case.facts.hosts.get(low[0].worker)) is None:
        return "", ""
    host = host.rows((host.elapsed >= low[0].elapsed[0]) & (host.elapsed <= low[0].elapsed[-1]))
    cpu, cores, disk, network = (
        mean_of(host.column(n), host.weights()) for n in ("cpu", "cpu_limit", "disk_read", "net_rx")
    )
    if 100 * cpu >= case.limits["cpu_full_pct"] * cores:
        allotted = (
            "the one allotted core was"
            if round(cores, 1) == 1
            else f"all {round(cores, 1):g} allotted cores were"
        )
        return (
            f", while {allotted} busy",
            "Ask for more cores, or move preprocessing out of the loop or onto the GPU.",
        )
    # Traffic between workers is usually the gradients, not the data.
    for rate, what in ((disk, "disks"), (network if len(case.contents.workers) == 1 else 0, "network")):
        if rate >= case.limits["io_mb_s"]:
            return (
                f", while the {what} delivered {rate:,.0f} MB/s",
                "Keep the data in memory or on a faster, local disk.",
            )
    return "", ""


def _slowest_line(case: Case) -> tuple[str, bool]:
    """Name the line that took longest without waiting for the GPU, and say whether it looks like loading."""
    lines = line_table(case.facts)
    lines = lines[
        ~lines["waits"]
        & ~(lines["sm"] >= case.limits["low_sm"])
        & (100 * lines["share"] >= case.limits["line_pct"])
    ]
    if lines.empty:
        return "", False
    top = lines.iloc[0]
    return (
        f" {top['share']:.0%} of the time went to {line_words(top['line'], top['function'], top['source'])}.",
        bool(top["loads"]),
    )


def line_words(line: int, function: object, source: object) -> str:
    return (
        f"line {line}"
        + (f" of {function}()" if isinstance(function, str) else "")
        + (f", `{source}`" if isinstance(source, str) else "")
    )
