"""Timing and printing, shared by the benchmarks."""

import time
from collections.abc import Callable


def best_of(turns: int, *actions: Callable[[], object]) -> list[float]:
    """Return each action's shortest time. They take turns, so that a busy moment hits them alike."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(turns):
        for action, own in zip(actions, times, strict=True):
            started = time.perf_counter()
            action()
            own.append(time.perf_counter() - started)
    return [min(own) for own in times]


def report(what: str, ratio: float, target: float | None, detail: str = "") -> None:
    verdict = "" if target is None else f"target {target:.3g}: {'met' if ratio <= target else 'MISSED'}"
    print(f"{what:78} {ratio:7.3f}  {verdict:20} {detail}".rstrip(), flush=True)
