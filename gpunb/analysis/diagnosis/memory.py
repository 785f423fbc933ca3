"""Memory that ran out, nearly did, keeps growing, or is someone else's."""

import math
from collections.abc import Iterator

import numpy as np

from gpunb.analysis.diagnosis.case import Case, mean_of, peak_of, seconds_of, spread
from gpunb.analysis.diagnosis.findings import Finding
from gpunb.analysis.series import Series
from gpunb.formats.model import OUT_OF_GPU_MEMORY
from gpunb.text import duration, mebibytes

_LESS_MEMORY = "Use a smaller batch, mixed precision or gradient checkpointing."


def _others(case: Case, series: Series, only_latest: bool = False) -> tuple[int, float, int]:
    """Return how many other processes were on a GPU, the most that they held, and in how many looks."""
    seen = case.strangers
    seen = seen[(seen["worker"] == series.worker) & seen["gpu"].eq(series.key[1]).fillna(False)]
    if only_latest:
        own = case.contents.processes
        seen = seen[seen["timestamp"] == own.loc[own["worker"] == series.worker, "timestamp"].max()]
    held = seen.groupby("timestamp")["fb"].sum(min_count=1)
    return seen["pid"].nunique(), float(held.max()), len(held)


def _who(count: int, mib: float) -> str:
    # An output travels, so it never says whose processes they are.
    who = "another process" if count == 1 else f"{count} other processes"
    return who if math.isnan(mib) else f"{who} ({mebibytes(mib)})"


def latest_of(series: Series, name: str) -> float:
    """Return the highest of the last three readings: the failed step's tensors may be freed by the very last."""
    return peak_of(series.column(name)[-3:])


def out_of_memory(case: Case) -> Iterator[Finding]:
    workers = {log.info.worker for log in case.contents.logs if log.last_words.cause == OUT_OF_GPU_MEMORY}
    if not workers:
        return
    gpus = [gpu.inside() for gpu in case.facts.own_gpus if gpu.worker in workers]
    gpus = [gpu for gpu in gpus if not math.isnan(latest_of(gpu, "fb"))]
    evidence, advice, fullest = "The run ended with an out-of-memory error.", _LESS_MEMORY, []
    if gpus:
        fullest = [gpu := max(gpus, key=lambda gpu: latest_of(gpu, "fb"))]
        used, total, allocated, reserved = (
            latest_of(gpu, name) for name in ("fb", "fb_total", "alloc", "reserved")
        )
        evidence += f" {case.names(fullest)} held {mebibytes(used)}" + (
            "" if math.isnan(total) else f" of {mebibytes(total)}"
        )
        if not math.isnan(allocated):
            evidence += f"; the framework had {mebibytes(allocated)} in use"
            evidence += "" if math.isnan(reserved) else f" and {mebibytes(reserved)} reserved"
        count, held, _ = _others(case, gpu, only_latest=True)
        evidence += (
            f"; {_who(count, held)} was on it too."
            if count == 1
            else f"; so were {_who(count, held)}."
            if count
            else "."
        )
        advice = (
            f"Pick a free GPU (see gpunb.processes()). Else: {advice[0].lower()}{advice[1:]}"
            if count
            else advice
        )
    advice += " In a notebook, the traceback keeps the failed step's tensors alive until the next error or a restart."
    yield Finding("memory-pressure", [gpu.key for gpu in fullest], evidence, advice)


def pressure(case: Case) -> Iterator[Finding]:
    limit = case.limits["memory_full_pct"]
    if not any(
        log.last_words.cause or part.status == "died" for part in case.contents.parts for log in [part.log]
    ):
        # An allocator that has merely reserved the memory can still hand it out.
        full = [
            gpu
            for gpu in case.gpus
            if peak_of(gpu.column("fb_pct")) >= limit
            and (
                not 100 * peak_of(gpu.column("alloc") / gpu.column("fb_total")) < limit - 15
                or _others(case, gpu)[0]
            )
        ]
        if full:
            fullness = max(peak_of(gpu.column("fb_pct")) for gpu in full)
            yield Finding(
                "memory-pressure",
                [gpu.key for gpu in full],
                f"The memory of {case.names(full)} was up to {fullness:.1f}% full{case.scope(full)}.",
                f"A longer input may not fit. {_LESS_MEMORY} Ignore this if the framework preallocates.",
            )
        for host in case.facts.hosts.values():
            if 100 * (ram := peak_of(host.column("ram"))) >= limit * (
                allowed := peak_of(host.column("ram_limit"))
            ):
                evidence = f"The job held {mebibytes(ram)} of {host.worker}'s {mebibytes(allowed)} limit."
                yield Finding(
                    "memory-pressure", [], evidence, "Ask for more host memory, or use fewer loader workers."
                )


def _growth_of(case: Case, series: Series) -> tuple[float, float, float] | None:
    """Return by how much memory's floor rose, over how long, and what is left, if it rose to the very end."""
    name = "alloc" if case.can_judge(series, "alloc") else "fb"
    known = series.rows(~np.isnan(series.column(name)))
    is_loading = mean_of(series.column("sm"), series.weights()) <= case.limits["idle_sm"]
    if (
        is_loading
        or not case.can_judge(known, name, 2 * case.limits["min_seconds"])
        or (name == "fb" and _others(case, series)[0])
    ):
        return None
    # The first fifth is start-up, and the last samples may be the job's end.
    values, total = known.column(name), peak_of(series.column("fb_total"))
    end = int(np.flatnonzero(values >= values[len(values) // 2])[-1]) + 1
    floor = np.minimum.accumulate(values[end // 5 : end][::-1])[::-1]
    rise = float(floor[-1] - floor[0])
    if end < 0.8 * len(values) or rise < max(case.limits["growth_mib"], 0.02 * np.nan_to_num(total), 1):
        return None
    steps = np.flatnonzero(np.diff(np.floor((floor - floor[0]) / rise * 50))) + 1
    _, middle, last = np.diff(floor[[0, len(floor) // 3, 2 * len(floor) // 3, -1]])
    is_steady = (
        len(steps) >= 4 and np.diff(floor).max() < rise / 2 and middle >= 0.1 * rise and last >= 0.5 * middle
    )
    # It has levelled off if it now rests for longer than it did between its steps.
    if not is_steady or len(floor) - steps[-1] > 1.5 * np.diff(steps).max() + 0.02 * len(floor):
        return None
    return rise, 0.8 * seconds_of(known), total - peak_of(series.column("fb"))


def growth(case: Case) -> Iterator[Finding]:
    growing = [(gpu, found) for gpu in case.gpus if (found := _growth_of(case, gpu))]
    if growing:
        gpus = [gpu for gpu, _ in growing]
        soonest = min(
            (left / (rise / seconds) for _, (rise, seconds, left) in growing if left > 0), default=0
        )
        yield Finding(
            "memory-growth",
            [gpu.key for gpu in gpus],
            f"The memory of {case.names(gpus)} grew steadily to the end, by "
            f"{spread((60 * rise / seconds for _, (rise, seconds, _) in growing), ' MiB')} a minute{case.scope(gpus)}."
            + (f" At that rate it would be full in another {duration(soonest)}." if soonest >= 1 else ""),
            "Look for tensors that are kept across steps, such as a loss that is summed or listed without .item().",
        )


def shared(case: Case) -> Iterator[Finding]:
    for gpu in case.gpus if len(case.strangers) else ():
        count, held, looks = _others(case, gpu)
        if case.device(gpu).used and looks >= 2:
            yield Finding(
                "shared",
                [gpu.key],
                f"{case.subject([gpu])} shared with {_who(count, held)}, whose work is in its figures too.",
                "See who it is with gpunb.processes(), or move to a free GPU.",
            )
