"""CPU and memory of the recorded process and its descendants, the sampler left out."""

import mmap
import time
from contextlib import suppress

import psutil

from gpunb.recording.process_files import Usage, Watched, descendants, usage_of

# Weighing shared pages walks the page tables, so it gets at most this share of the time,
_WEIGHING_SHARE = 0.01
# and waits until this share of the memory can have changed hands.
_WEIGHING_TOLERANCE = 0.02


class ProcessTree:
    """The root is read at every sample; what the others add is renewed by `walk` and `weigh`."""

    def __init__(self, root_pid: int) -> None:
        self.root = Watched(root_pid)
        self._root_pid = root_pid
        self._own = Usage(0, 0, 0)
        self._members: dict[int, Usage] = {}
        self._shared: dict[int, int] = {}
        """By how much each process's RSS overstates its share; forked workers hold the same pages."""
        self._weighed: dict[int, Usage] = {}
        self._walked_at: float | None = None
        self._weigh_at = self._weight = 0.0
        self.others_cores: float | None = None
        self.walk()

    def memory_bytes(self) -> float | None:
        own, members, shared = self.root.rss(), self._members, self._shared
        if not members:
            return own
        if not shared:
            return None
        total, largest = own - shared.get(self._root_pid, 0), own
        for pid, usage in members.items():
            total += usage.rss - shared.get(pid, usage.rss)
            largest = max(largest, usage.rss)
        return max(largest, total)

    def walk(self) -> None:
        own, now = usage_of(self._root_pid), time.monotonic()
        members = {}
        for pid in descendants(self.root.process):
            with suppress(psutil.Error):
                members[pid] = usage_of(pid)
        if self._walked_at is not None:
            before, after = (
                {pid: usage.cpu_seconds + usage.reaped_cpu_seconds for pid, usage in usages.items()}
                for usages in (self._members, members)
            )
            survivors = sum(seconds - before[pid] for pid, seconds in after.items() if pid in before)
            newcomers = sum(seconds for pid, seconds in after.items() if pid not in before)
            # A process that ended has handed all its time to its parent, the part already counted too.
            departed = sum(seconds for pid, seconds in before.items() if pid not in after)
            reaped = own.reaped_cpu_seconds - self._own.reaped_cpu_seconds
            seconds = newcomers + max(0, survivors + reaped - departed)
            self.others_cores = seconds / max(now - self._walked_at, 0.01)
        if members and not self._members and self._walked_at is not None:
            self._shared = {self._root_pid: 0}
        self._members, self._own, self._walked_at = members, own, now

    def weigh(self) -> None:
        started, usages = time.monotonic(), {self._root_pid: self._own, **self._members}
        if not self._members or started < self._weigh_at or not self._may_have_shifted(usages):
            return
        shared = {self._root_pid: 0}
        for pid in usages:
            with suppress(psutil.Error):
                memory = psutil.Process(pid).memory_full_info()
                shared[pid] = memory.rss - getattr(memory, "pss", memory.uss)
        self._shared, self._weighed = shared, usages
        self._weight = sum(usage.rss - shared.get(pid, 0) for pid, usage in usages.items())
        self._weigh_at = started + (time.monotonic() - started) / _WEIGHING_SHARE

    def _may_have_shifted(self, usages: dict[int, Usage]) -> bool:
        """A worker that writes to a shared page gets a copy, which shows as a fault and not in its RSS."""
        if usages.keys() != self._weighed.keys():
            return True
        shifted = 0
        for pid, now in usages.items():
            then = self._weighed[pid]
            if now.page_faults is None or then.page_faults is None:
                return True
            shifted += abs(now.rss - then.rss) + (now.page_faults - then.page_faults) * mmap.PAGESIZE
        return shifted > _WEIGHING_TOLERANCE * self._weight
