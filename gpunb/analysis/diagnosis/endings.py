"""Runs that died, and time that is missing."""

import math
from collections.abc import Iterator

import numpy as np

from gpunb.analysis.diagnosis.case import Case, seconds_of
from gpunb.analysis.diagnosis.findings import Finding
from gpunb.analysis.diagnosis.memory import latest_of
from gpunb.analysis.diagnosis.utilisation import line_words
from gpunb.formats.model import Log
from gpunb.text import counted, duration, mebibytes

# Memory can grow by a lot between the last sample and the kill.
_NEAR_THE_LIMIT = 0.9
_SHORTEST_GAP_SECONDS = 2
_MOST_DEATHS = 5


def died(case: Case) -> Iterator[Finding]:
    logs = {part.log.info.worker: part.log for part in case.contents.parts if part.status == "died"}
    for log in list(logs.values())[:_MOST_DEATHS]:
        worker, contents = log.info.worker, case.contents
        gpus = [gpu for gpu in case.gpus if gpu.worker == worker]
        who = f"The process on {worker}" if len(contents.workers) > 1 else "The process"
        evidence = f"{who} was killed after {duration(contents.ends.get(worker, 0))}"
        stretches = contents.stretches[contents.stretches["worker"] == worker]
        if len(stretches) and stretches["end"].iloc[-1] > contents.ends.get(worker, 0) - 3:
            evidence += f", last seen on {line_words(*stretches.iloc[-1][['line', 'function', 'source']])}"
        verdict, advice = _cause(case, log)
        yield Finding("died", [gpu.key for gpu in gpus], f"{evidence}. {verdict}", advice)


def _cause(case: Case, log: Log) -> tuple[str, str]:
    host, words = case.facts.hosts.get(log.info.worker), log.last_words
    ram = words.ram or (latest_of(host, "ram") if host else math.nan)
    limit = words.ram_limit or (latest_of(host, "ram_limit") if host else math.nan)
    held = "" if math.isnan(ram + limit) else f"{mebibytes(ram)} of {mebibytes(limit)}"
    gpus = [
        gpu for gpu in case.gpus if gpu.worker == log.info.worker and not math.isnan(latest_of(gpu, "fb_pct"))
    ]
    fullest = max(gpus, key=lambda gpu: latest_of(gpu, "fb_pct"), default=None)
    if words.oom_kills or ram >= _NEAR_THE_LIMIT * limit:
        kills = (
            f", and the out-of-memory killer struck {counted(words.oom_kills, 'time')}"
            if words.oom_kills
            else ""
        )
        return (
            f"Host memory was at its limit: the job last held {held or 'an unknown amount'}{kills}.",
            "Ask for more host memory, or hold less data: stream it, or use fewer loader workers.",
        )
    if fullest and latest_of(fullest, "fb_pct") >= case.limits["memory_full_pct"]:
        return (
            f"GPU memory was at its limit: {case.subject([fullest])} {latest_of(fullest, 'fb_pct'):.0f}% full.",
            "Use a smaller batch. A full GPU usually raises an error, so also look at the kernel's output.",
        )
    known = [f"host {held}"] * bool(held) + (
        [f"GPU {latest_of(fullest, 'fb_pct'):.0f}% full"] if fullest else []
    )
    verdict = (
        f"Neither host nor GPU memory was at its limit ({', '.join(known)})."
        if known
        else "Its memory is not in the log."
    )
    if log.ending is None:
        return (
            f"{verdict} Its sampler went with it.",
            "Look for a job's time limit, a stopped container or a machine that went down.",
        )
    return verdict, "Look for a crash in native code in the kernel's output, or for whoever sent the signal."


def gaps(case: Case) -> Iterator[Finding]:
    found = []
    for gpu in case.gpus if case.contents.windows is None else ():
        has_reading = (
            np.isfinite(list(gpu.columns.values())).any(axis=0) if gpu.columns else np.zeros(0, bool)
        )
        if has_reading.any():
            # gpunb writes empty rows for a GPU that was lost. Other tools do for mere missing readings.
            times = gpu.elapsed[has_reading] if gpu.worker in case.facts.recorded_workers else gpu.elapsed
            steps = np.diff(times, append=gpu.elapsed[-1])
            steps = steps[steps > max(gpu.longest_step, _SHORTEST_GAP_SECONDS)]
            if len(steps) and 100 * steps.sum() >= case.limits["gap_pct"] * seconds_of(gpu):
                found.append((gpu, steps))
    if found:
        gpu, steps = max(found, key=lambda entry: entry[1].sum())
        yield Finding(
            "gaps",
            [gpu.key for gpu, _ in found],
            f"The log has no readings of {case.names([gpu for gpu, _ in found])} for {duration(steps.sum())} of "
            f"{duration(seconds_of(gpu))}, in {counted(len(steps), 'gap')}.",
            "Means and findings leave that time out. The machine slept, the logger restarted, or the driver stalled.",
        )
