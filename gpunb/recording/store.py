"""The store: a private folder for the logs of runs that were given no path."""

import getpass
import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpunb.formats.gpulog_status import find_run, is_part
from gpunb.formats.gpulog_writer import SUFFIX

POINTER = ".pointer"
_ENTRY = re.compile(r"\d{8}-\d{9}-[0-9a-f]{8}(?:\..*)?")


def folders() -> list[Path]:
    """Return the places for the store, best first. The cache outlasts a Slurm job's temp space."""
    import platformdirs

    chosen = os.environ.get("GPUNB_DIR")
    first = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("gpunb") / "runs"
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        return [first, Path(tempfile.gettempdir()) / f"gpunb-{user}"]
    return [first]


def _is_own(folder: Path) -> bool:
    status = folder.lstat()
    if not hasattr(os, "getuid"):
        return True
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022


def _own_fallbacks(fallback: Path) -> list[Path]:
    """In a shared temp folder someone else may have taken our name, so only folders of our own count."""
    with suppress(OSError):
        return list(
            filter(
                _is_own, [*fallback.parent.glob(fallback.name), *fallback.parent.glob(f"{fallback.name}-*")]
            )
        )
    return []


def prepare(folder: Path, is_fallback: bool) -> Path:
    """Make one of `folders()` ready for a log, and return it or its private substitute."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
    if not is_fallback:
        return folder
    return next(iter(_own_fallbacks(folder)), None) or Path(
        tempfile.mkdtemp(prefix=f"{folder.name}-", dir=folder.parent)
    )


def entry_name(run_id: str, start_ms: int) -> str:
    """Return a name without suffix that sorts by the run's start."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(start_ms // 1000))}{start_ms % 1000:03}-{run_id[:8]}"


def is_entry(path: Path) -> bool:
    return _ENTRY.fullmatch(path.name) is not None


def point_to(folder: Path, entry: str, run_id: str, log: Path) -> None:
    """Let `last()` find a run whose log the user has put elsewhere."""
    descriptor = os.open(folder / f"{entry}{POINTER}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w") as file:
        json.dump({"id": run_id, "path": str(log)}, file)


def logs_newest_first() -> Iterator[Path]:
    first, *fallbacks = folders()
    entries: list[Path] = []
    for folder in (first, *(own for fallback in fallbacks for own in _own_fallbacks(fallback))):
        with suppress(OSError):
            entries += folder.iterdir()
    for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
        if entry.suffix == SUFFIX and not is_part(entry):
            yield entry
        elif not entry.suffix and is_entry(entry):
            yield from sorted(log for log in entry.glob(f"*{SUFFIX}") if not is_part(log))[:1]
        elif entry.suffix == POINTER and (log := pointed_to(entry)):
            yield log


def pointed_to(pointer: Path) -> Path | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        target = json.loads(pointer.read_text())
        return find_run(Path(target["path"]), target["id"])
    return None
