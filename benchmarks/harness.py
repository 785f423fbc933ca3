"""Timing and printing, shared by the benchmarks."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from standins import nvml


def user_seconds() -> float:
    """Return the CPU time outside the system, which leaves out what a virtual machine pays for fresh memory."""
    return os.times().user


def best_of(
    turns: int, *actions: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each action's shortest time. They take turns, so that a busy moment hits them alike."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(turns):
        for action, own in zip(actions, times, strict=True):
            started = clock()
            action()
            own.append(clock() - started)
    return [min(own) for own in times]


def report(what: str, ratio: float, target: float | None, detail: str = "") -> None:
    verdict = "" if target is None else f"target {target:.3g}: {'met' if ratio <= target else 'MISSED'}"
    print(f"{what:78} {ratio:7.3f}  {verdict:20} {detail}".rstrip(), flush=True)


def cpu_share(seconds: float, *processes: psutil.Process) -> list[float]:
    """Return the share of one core that each process takes over the same stretch of time."""

    def nanoseconds(process: psutil.Process) -> int:
        # psutil counts in steps of 10 ms, which is too coarse for a hundredth of a core.
        return time.clock_gettime_ns(~process.pid << 3 | 2)

    before = list(map(nanoseconds, processes))
    time.sleep(seconds)
    return [
        (nanoseconds(process) - start) / 1e9 / seconds
        for process, start in zip(processes, before, strict=True)
    ]


def stand_in_driver(folder: Path) -> nvml.Driver:
    """Give the processes that start from now on 8 stand-in GPUs, and a store of their own."""
    driver = nvml.Driver(folder / "nvml-state", nvml.build(folder), count=8)
    os.environ.update(driver.environ, GPUNB_DIR=str(folder / "store"))
    return driver
