"""What Linux tells of a process in one short read, where psutil takes several. Other systems go through psutil."""

import math
import mmap
import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from gpunb.recording.clock import steady

_HAS_PROC = sys.platform == "linux"
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK") if _HAS_PROC else 0


class Usage(NamedTuple):
    cpu_seconds: float
    reaped_cpu_seconds: float
    """Of the children that it has waited for."""
    rss: int
    page_faults: int | None = None
    age_seconds: float = math.inf


def read_file(path: str) -> bytes:
    descriptor, data = os.open(path, os.O_RDONLY), b""
    try:
        while more := os.read(descriptor, 4096):
            data += more
    finally:
        os.close(descriptor)
    return data


def usage_of(pid: int) -> Usage:
    if _HAS_PROC:
        with suppress(OSError, IndexError):
            # The process's name comes first, and may hold anything.
            words = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            own, reaped = ((int(words[at]) + int(words[at + 1])) / _TICKS_A_SECOND for at in (11, 13))
            age = steady() - int(words[19]) / _TICKS_A_SECOND
            return Usage(own, reaped, int(words[21]) * mmap.PAGESIZE, int(words[7]) + int(words[9]), age)
    process = psutil.Process(pid)
    times = process.cpu_times()
    return Usage(sum(times[:2]), sum(times[2:4]), process.memory_info().rss)


def descendants(root: psutil.Process) -> list[int]:
    """List the processes below `root`, without the sampler and the tools that it runs."""
    if not os.path.exists(f"/proc/{root.pid}/task/{root.pid}/children"):
        # psutil scans every process of the machine, which Linux can spare.
        sampler = psutil.Process()
        own = {sampler, *sampler.children(recursive=True)}
        return [child.pid for child in root.children(recursive=True) if child not in own]
    found, own_pid = [root.pid], os.getpid()
    for pid in found:
        found += [child for child in _children_of(pid) if child != own_pid]
    return found[1:]


def _children_of(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, read_file(f"/proc/{pid}/task/{task}/children").split())
    return children


class Watched:
    """A process that is read at every sample."""

    def __init__(self, pid: int) -> None:
        self.process = psutil.Process(pid)
        self._cpu_clock: int | None = None
        """Linux's clock of a process's CPU time, which is finer than its file."""
        self._statm: int | None = None
        if _HAS_PROC:
            with suppress(OSError):
                time.clock_gettime(clock := ~pid << 3 | 2)
                self._cpu_clock = clock
            with suppress(OSError):
                self._statm = os.open(f"/proc/{pid}/statm", os.O_RDONLY)

    def close(self) -> None:
        if self._statm is not None:
            os.close(self._statm)
            self._statm = None

    def cpu_seconds(self) -> float:
        if self._cpu_clock is None:
            return sum(self.process.cpu_times()[:2])
        try:
            return time.clock_gettime(self._cpu_clock)
        except OSError:
            raise psutil.NoSuchProcess(self.process.pid) from None

    def rss(self) -> int:
        if self._statm is None:
            return self.process.memory_info().rss
        try:
            return int(os.pread(self._statm, 200, 0).split()[1]) * mmap.PAGESIZE
        except OSError:
            raise psutil.NoSuchProcess(self.process.pid) from None
