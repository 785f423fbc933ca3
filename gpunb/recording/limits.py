"""How many cores and how much memory a process is allotted."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_limit(pid: int, root: Path = Path("/")) -> float:
    limits = [float(os.cpu_count() or 1)]
    with suppress(psutil.Error, AttributeError):  # macOS has no affinity
        limits.append(len(psutil.Process(pid).cpu_affinity() or ()) or limits[0])
    for group in _groups(pid, "cpu", root):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdigit() for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def memory_limit_bytes(pid: int, root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().total]
    for group in _groups(pid, "memory", root):
        words = _words(group / "memory.max", group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def oom_counter(pid: int, root: Path = Path("/")) -> Callable[[], int | None]:
    """Return what counts the out-of-memory kills in the process's cgroup, even once the process is gone."""
    files = [
        group / name
        for group in _groups(pid, "memory", root)
        for name in ("memory.events", "memory.oom_control")
    ]

    def count() -> int | None:
        words = next((words for words in map(_words, files) if "oom_kill" in words), None)
        return int(words[words.index("oom_kill") + 1]) if words else None

    return count


def _words(*paths: Path) -> list[str]:
    words = []
    for path in paths:
        with suppress(OSError):
            words += path.read_text().split()
    return words


def _groups(pid: int, controller: str, root: Path) -> Iterator[Path]:
    """Yield the process's cgroups, version 1 or 2, and their ancestors: Slurm sets its limits on those."""
    try:
        memberships = (root / f"proc/{pid}/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))
