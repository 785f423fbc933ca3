"""The host's figures for one run."""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import psutil

from gpunb.measurements import MIB
from gpunb.recording import limits
from gpunb.recording.process_tree import ProcessTree
from gpunb.recording.traffic import Traffic
from gpunb.sources.base import Noter
from gpunb.text import reason_of

# Most systems count CPU time in steps of 10 ms, so a rate over a shorter time is noise.
_RATE_SECONDS = 0.19
_TRAFFIC_SECONDS = 0.95
_CORES = os.cpu_count() or 1


class _Rates:
    """Turns counters into rates, over at least `seconds`; the first comes as soon as it means anything."""

    def __init__(self, what: str, count: Callable[[], dict[str, float]], seconds: float, note: Noter) -> None:
        self._what, self._count, self._seconds, self._note = what, count, seconds, note
        self._counters, self._counted_at = self._counted(), time.monotonic()
        self._latest: dict[str, float] | None = None

    def _counted(self) -> dict[str, float]:
        try:
            return self._count()
        except psutil.NoSuchProcess:
            return {}
        except Exception as error:
            self._note(f"Could not read the host's {self._what}: {reason_of(error)}.")
            return {}

    def read(self) -> dict[str, float]:
        seconds = time.monotonic() - self._counted_at
        if seconds >= (_RATE_SECONDS if self._latest is None else self._seconds):
            before, self._counters, self._counted_at = self._counters, self._counted(), time.monotonic()
            risen = ((name, count - before[name]) for name, count in self._counters.items() if name in before)
            self._latest = {name: rise / seconds for name, rise in risen if rise >= 0}
        return self._latest or {}


class HostMeter:
    def __init__(self, pid: int, note: Noter) -> None:
        self._pid = pid
        self._tree = ProcessTree(pid)
        traffic = Traffic()
        self._limits = {"cpu_limit": limits.cpu_limit(pid), "ram_limit": limits.memory_limit_bytes(pid) / MIB}
        self._rates = (
            _Rates("CPU time", lambda: {"cpu": self._tree.root.cpu_seconds()}, _RATE_SECONDS, note),
            _Rates("disk traffic", traffic.of_disks, _TRAFFIC_SECONDS, note),
            _Rates("network traffic", traffic.of_network, _TRAFFIC_SECONDS, note),
        )
        self._walks, self._due = 0, 0.0
        self._latest: dict[str, float] = {}
        self._count_oom_kills = limits.oom_counter(pid)
        self._oom_kills = self._count_oom_kills()
        self._recent_ram: deque[float] = deque(maxlen=3)

    def last_words(self) -> dict[str, object]:
        """Return what is known of the memory of a process that has just been killed."""
        before, now = self._oom_kills, self._count_oom_kills()
        return {
            "ram": round(max(self._recent_ram), 1) if self._recent_ram else None,
            "ram_limit": round(self._limits["ram_limit"]),
            "oom_kills": None if before is None or now is None else max(0, now - before),
        }

    def close(self) -> None:
        self._tree.root.close()

    def slow_job(self, wait: Callable[[float], bool]) -> None:
        """`wait` returns True if the run has ended meanwhile."""
        with suppress(psutil.NoSuchProcess):
            if not self._walks:
                self._tree.weigh()
                if wait(_RATE_SECONDS):  # The first rate of CPU time needs a second look, as early as can be.
                    return
            self._tree.walk()
            self._walks += 1
            if self._walks % 10 == 0:
                self._limits["cpu_limit"] = limits.cpu_limit(self._pid)
            self._tree.weigh()

    def read(self, is_last: bool = False) -> dict[str, float]:
        if is_last or time.monotonic() >= self._due:
            self._latest = self._read(is_last)
            # Until there is a rate, the next sample may bring the first.
            self._due = time.monotonic() + _RATE_SECONDS * ("cpu" in self._latest)
        return self._latest

    def _read(self, is_last: bool) -> dict[str, float]:
        values = dict(self._limits)
        for rates in self._rates:
            values |= rates.read()
        with suppress(psutil.Error):
            if is_last and "cpu" in values and self._tree.others_cores is None:
                self._tree.walk()  # The run is over within a second, and its children count too.
            if memory := self._tree.memory_bytes():  # A process that has just died reads 0.
                values["ram"] = memory / MIB
                self._recent_ram.append(values["ram"])
        if (others := self._tree.others_cores) is None:
            values.pop("cpu", None)  # The children's part is not known yet.
        elif "cpu" in values:
            values["cpu"] = min(values["cpu"] + others, _CORES)
        return values
