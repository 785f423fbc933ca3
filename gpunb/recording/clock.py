"""A run's time: the wall clock read once, then a steady clock, so that it never runs backwards."""

import sys
import threading
import time
from collections.abc import Sequence

if sys.platform == "linux":

    def steady() -> float:
        # Unlike the monotonic clock, this one counts a laptop's sleep.
        return time.clock_gettime(time.CLOCK_BOOTTIME)

else:
    steady = time.monotonic


class Latch:
    """An event that is set once. Waiting on it runs no Python, unlike `threading.Event`."""

    def __init__(self) -> None:
        self.is_set = False
        self._gate, self._setting = threading.Lock(), threading.Lock()
        self._gate.acquire()

    def set(self) -> None:
        with self._setting:
            if not self.is_set:
                self.is_set = True
                self._gate.release()

    def wait(self, seconds: float) -> bool:
        if not self.is_set and self._gate.acquire(timeout=seconds):
            self._gate.release()
        return self.is_set


class RunClock:
    def __init__(self, anchor: Sequence[float] | None = None) -> None:
        """An `anchor` pairs a reading of the steady clock with the time to use, in place of this machine's."""
        self.origin = steady()
        self.start_ms = round(anchor[1] + 1000 * (self.origin - anchor[0]) if anchor else 1000 * time.time())

    def ms_at(self, reading: float) -> float:
        """Return the run's time at a reading of the steady clock, which all of a machine's processes share."""
        return round(self.start_ms + 1000 * (reading - self.origin), 3)

    def elapsed(self) -> float:
        return steady() - self.origin

    def now_ms(self) -> int:
        return self.start_ms + round(self.elapsed() * 1000)


def next_tick(elapsed: float, interval: float) -> float:
    """Return the next whole multiple of the interval: late samples are skipped, and never shift later ones."""
    # The allowance keeps a timer that fires a hair early from taking one tick twice.
    return (int(elapsed / interval + 0.05) + 1) * interval
