"""CPU and memory of the recorded process and its descendants, the sampler left out."""

import mmap
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# Weighing shared pages walks the page tables, so it gets at most this share of the time.
_WEIGHING_SHARE = 0.02


class _Usage(NamedTuple):
    cpu_seconds: float
    """With that of the children it has reaped."""
    rss: int


def _children_of(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{task}/children").read_bytes().split())
    return children


def descendants(root: psutil.Process) -> list[int]:
    """List the processes below `root`, without the sampler and the tools that it runs."""
    sampler = psutil.Process()
    if not os.path.exists(f"/proc/{root.pid}/task/{root.pid}/children"):
        # psutil scans every process of the machine, which Linux can spare.
        own = {sampler, *sampler.children(recursive=True)}
        return [child.pid for child in root.children(recursive=True) if child not in own]
    found = [root.pid]
    for pid in found:
        found += [child for child in _children_of(pid) if child != sampler.pid]
    return found[1:]


class ProcessTree:
    """The root is read at every sample; what the others add is renewed by `walk` and `weigh`."""

    def __init__(self, root_pid: int) -> None:
        self._root = psutil.Process(root_pid)
        self._cpu_clock: int | None = None
        """Linux's clock of a process's CPU time, which is finer and cheaper than its file in /proc."""
        if sys.platform == "linux":
            with suppress(OSError):
                time.clock_gettime(clock := ~root_pid << 3 | 2)
                self._cpu_clock = clock
        self._members: dict[int, _Usage] = {}
        self._shared: dict[int, int] = {}
        """By how much each process's RSS overstates its share; forked workers hold the same pages."""
        self._reaped = 0.0
        self._walked_at: float | None = None
        self._weigh_at = 0.0
        self.others_cores: float | None = None
        self.walk()

    def own_cpu_seconds(self) -> float:
        if self._cpu_clock is not None:
            try:
                return time.clock_gettime(self._cpu_clock)
            except OSError:
                raise psutil.NoSuchProcess(self._root.pid) from None
        times = self._root.cpu_times()
        return times.user + times.system

    def _own_rss(self) -> int:
        # At every sample, psutil's way to the same number would be a tenth of the sampler's whole cost.
        if sys.platform == "linux":
            with suppress(OSError):
                descriptor = os.open(f"/proc/{self._root.pid}/statm", os.O_RDONLY)
                try:
                    return int(os.read(descriptor, 200).split()[1]) * mmap.PAGESIZE
                finally:
                    os.close(descriptor)
        return self._root.memory_info().rss

    def memory_bytes(self) -> float | None:
        own, members, shared = self._own_rss(), self._members, self._shared
        if not members:
            return own
        if not shared:
            return None
        others = sum(usage.rss - shared.get(pid, usage.rss) for pid, usage in members.items())
        largest = max(own, *(usage.rss for usage in members.values()))
        return max(largest, own - shared.get(self._root.pid, 0) + others)

    def walk(self) -> None:
        times, now = self._root.cpu_times(), time.monotonic()
        reaped = times.children_user + times.children_system
        members = {}
        for pid in descendants(self._root):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                members[pid] = _Usage(sum(process.cpu_times()[:4]), process.memory_info().rss)
        if self._walked_at is not None:
            before = self._members
            survivors = sum(
                usage.cpu_seconds - before[pid].cpu_seconds for pid, usage in members.items() if pid in before
            )
            newcomers = sum(usage.cpu_seconds for pid, usage in members.items() if pid not in before)
            # A process that ended has handed all its time to its parent, the part already counted too.
            departed = sum(usage.cpu_seconds for pid, usage in before.items() if pid not in members)
            seconds = newcomers + max(0, survivors + reaped - self._reaped - departed)
            self.others_cores = seconds / max(now - self._walked_at, 0.01)
        if members and not self._members and self._walked_at is not None:
            self._shared = {self._root.pid: 0}
        self._members, self._reaped, self._walked_at = members, reaped, now

    def weigh(self) -> None:
        started = time.monotonic()
        if not self._members or started < self._weigh_at:
            return
        shared = {self._root.pid: 0}
        for pid in (self._root.pid, *self._members):
            with suppress(psutil.Error):
                memory = psutil.Process(pid).memory_full_info()
                shared[pid] = memory.rss - getattr(memory, "pss", memory.uss)
        self._shared = shared
        self._weigh_at = started + (time.monotonic() - started) / _WEIGHING_SHARE
