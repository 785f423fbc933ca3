"""Keeps the store under its cap, and marks the runs that must stay."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpunb.formats.gpulog_status import is_being_recorded, peek_info, pid_space
from gpunb.recording import store
from gpunb.recording.launcher import digest

DEFAULT_CAP_BYTES = 2 << 30
MOST_RUNS = 2000
_HOLDS = ".holds"
_FOREIGN_HOLD_SECONDS = 7 * 86400
"""A hold from another machine cannot be checked, so it lapses."""


def cap_bytes() -> int:
    setting = os.environ.get("GPUNB_STORE_BYTES", "")
    if setting and not setting.isdecimal():
        raise ValueError(f"GPUNB_STORE_BYTES takes a whole number of bytes, not {setting!r}.")
    return int(setting or DEFAULT_CAP_BYTES)


def hold(path: Path) -> Callable[[], None] | None:
    """Keep a run of the store from being dropped by any process, and return what lets go of it."""
    entry = next((found for found in (path, path.parent) if store.is_entry(found)), None)
    if entry is None:
        return None
    owner = os.getpid()
    marker = entry.parent / _HOLDS / f"{entry.stem}_{digest(pid_space())}_{owner}_{uuid.uuid4().hex[:8]}"
    with suppress(OSError):
        marker.parent.mkdir(mode=0o700, exist_ok=True)
        marker.touch()

    def release() -> None:
        if os.getpid() == owner:
            with suppress(OSError):
                marker.unlink()

    return release


def _held_in(folder: Path) -> set[str]:
    import psutil

    held, here = set(), digest(pid_space())
    for marker in (folder / _HOLDS).glob("*_*_*_*"):
        with suppress(OSError, ValueError):
            entry, space, pid, _ = marker.name.split("_")
            is_recent = time.time() - marker.stat().st_mtime < _FOREIGN_HOLD_SECONDS
            if psutil.pid_exists(int(pid)) if space == here else is_recent:
                held.add(entry)
            else:
                marker.unlink()
    return held


def prune(folder: Path, cap: int) -> None:
    """Drop the oldest finished, unnamed runs until the rest fit."""
    runs: dict[str, list[Path]] = {}
    for entry in sorted(folder.iterdir()):
        if store.is_entry(entry):
            runs.setdefault(entry.name.partition(".")[0], []).extend(
                entry.iterdir() if entry.is_dir() else [entry]
            )
    sizes = {name: sum(map(_size_of, files)) for name, files in runs.items()}
    total, count = sum(sizes.values()), len(runs)
    held = _held_in(folder) if total > cap or count > MOST_RUNS else set()
    for name, files in runs.items():
        if total <= cap and count <= MOST_RUNS:
            break
        if name not in held and all(map(_may_go, files)):
            for file in files:
                file.unlink(missing_ok=True)
            with suppress(OSError):
                (folder / name).rmdir()
            total, count = total - sizes[name], count - 1


def _size_of(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0


def _may_go(file: Path) -> bool:
    if file.suffix == store.POINTER:
        log = store.pointed_to(file)
        info = log and peek_info(log)
        return not (info and info.name)  # Only the pointer goes, never the user's file.
    info = peek_info(file)
    return bool(info and info.is_temporary and not info.name and not is_being_recorded(file, info))
