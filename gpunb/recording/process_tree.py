"""CPU and memory of the recorded process and its descendants, the sampler left out."""

import mmap
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from gpunb.recording.process_files import Usage, Watched, descendants, usage_of

# Weighing shared pages walks the page tables, so it gets at most this share of the time,
_WEIGHING_SHARE = 0.01
# and waits until this share of the memory can have changed hands.
_WEIGHING_TOLERANCE = 0.02
# Until a new child has started its program, it may show its parent's very pages as its own.
_YOUNGEST_SECONDS = 0.15


class _Sharing(NamedTuple):
    """Of a process's RSS, in bytes."""

    shared: int
    """What any other process holds too, in the tree or not."""
    others_part: int
    """What falls to those others, when each page is divided among its holders."""


class ProcessTree:
    """The root is read at every sample; what the others add is renewed by `walk` and `weigh`."""

    def __init__(self, root_pid: int) -> None:
        self.root = Watched(root_pid)
        self._root_pid = root_pid
        self._own = Usage(0, 0, 0)
        self._members: dict[int, Usage] = {}
        self._sharing: dict[int, _Sharing] = {}
        self._weighed: dict[int, Usage] = {}
        self._walked_at: float | None = None
        self._weigh_at = 0.0
        self.others_cores: float | None = None
        self.walk()
        self._is_unknown = bool(self._members)

    def memory_bytes(self) -> int | None:
        own = self.root.rss()
        if not self._members:
            return own
        return None if self._is_unknown else self._held(own)

    def _held(self, own: int) -> int:
        """Take the larger of two counts that each hold no page twice.

        Dividing every page among its holders misses the part of strangers that use the same libraries.
        Taking one process's shared pages whole misses what the others share among themselves.
        """
        divided = private = most_shared = largest = 0
        for pid, rss in [(self._root_pid, own), *((pid, usage.rss) for pid, usage in self._members.items())]:
            largest = max(largest, rss)
            # A newcomer may be a fork, whose pages are counted already.
            if sharing := self._sharing.get(pid):
                divided += max(0, rss - sharing.others_part)
                private += max(0, rss - sharing.shared)
                most_shared = max(most_shared, min(rss, sharing.shared))
        return max(divided, private + most_shared, largest)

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
        self._members, self._own, self._walked_at = members, own, now

    def weigh(self) -> None:
        # Under a time namespace, ages can come out below zero.
        settled = {
            pid: usage
            for pid, usage in self._members.items()
            if not 0 <= usage.age_seconds < _YOUNGEST_SECONDS
        }
        started, usages = time.monotonic(), {self._root_pid: self._own, **settled}
        if not settled:
            self._sharing, self._weighed, self._is_unknown = {}, {}, False
        if not settled or started < self._weigh_at or not self._may_have_shifted(usages):
            return
        # By the clock, a busy machine would put off the next weighing for minutes.
        members, sharing, cpu_before = dict(self._members), {}, time.thread_time()
        for pid in usages:
            with suppress(psutil.Error):
                memory = psutil.Process(pid).memory_full_info()
                own_part = getattr(memory, "pss", memory.uss)
                sharing[pid] = _Sharing(memory.rss - memory.uss, memory.rss - own_part)
                if pid in members:  # It may have started another program since the walk.
                    members[pid] = usages[pid] = usages[pid]._replace(rss=memory.rss)
        self._members, self._sharing, self._weighed, self._is_unknown = members, sharing, usages, False
        self._weigh_at = started + (time.thread_time() - cpu_before) / _WEIGHING_SHARE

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
        return shifted > _WEIGHING_TOLERANCE * self._held(self._own.rss)
