"""A run's time: the wall clock read once, then a steady clock, so that it never runs backwards."""

import sys
import time

if sys.platform == "linux":

    def steady() -> float:
        # Unlike the monotonic clock, this one counts a laptop's sleep.
        return time.clock_gettime(time.CLOCK_BOOTTIME)

else:
    steady = time.monotonic


class RunClock:
    def __init__(self) -> None:
        self.start_ms = round(time.time() * 1000)
        self._origin = steady()

    def elapsed(self) -> float:
        return steady() - self._origin

    def now_ms(self) -> int:
        return self.start_ms + round(self.elapsed() * 1000)


def next_tick(elapsed: float, interval: float) -> float:
    """Return the next whole multiple of the interval: late samples are skipped, and never shift later ones."""
    # The allowance keeps a timer that fires a hair early from taking one tick twice.
    return (int(elapsed / interval + 0.05) + 1) * interval
