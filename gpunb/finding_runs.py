"""Finding and listing runs from the two ends of their logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from gpunb.errors import LogError
from gpunb.formats.attempts import Entry, attempts_among, entries_of
from gpunb.formats.files import files_at
from gpunb.formats.gpulog_status import (
    is_part,
    overall_status,
    peek_devices,
    peek_info,
    peek_times,
    sampler_lives,
)
from gpunb.formats.model import RunInfo, Status
from gpunb.origin import Origin, origin_of
from gpunb.recording import store
from gpunb.recording.request import homes

if TYPE_CHECKING:
    import pandas as pd

# Only their origins are kept, so that a run's frames go when the user lets go of it.
own_runs: list[tuple[str | None, Origin]] = []


def _stored(name: str | None) -> Iterator[tuple[Path, RunInfo]]:
    for path in store.logs_newest_first():
        if (info := peek_info(path)) and info.id and name in (None, info.name):
            yield path, info


def _no_run(name: str | None) -> LogError:
    what = "run" if name is None else f"run called {name!r}"
    return LogError(f"There is no {what} in {store.folders()[0]}. Record one, or open a log with gpunb.read.")


def newest(name: str | None) -> Origin:
    here, best = homes(), dict[float, Origin]()
    for own_name, origin in reversed(own_runs):
        with suppress(LogError):
            if name in (None, own_name) and origin.files():
                if name is None:
                    return origin
                best[0.5] = origin  # A command that this notebook ran may have used the name since.
                break
    for path, info in _stored(name):
        distance = next((place for place, home in enumerate(here) if home in info.homes.split()), len(here))
        best.setdefault(distance, origin_of(path, info))
        if distance == 0:
            break
    if not best:
        raise _no_run(name)
    return best[min(best)]


def newest_in_store() -> Origin:
    """Return the run that a second notebook wants to see, whichever notebook started it."""
    for path, info in _stored(None):
        return origin_of(path, info)
    raise _no_run(None)


def _status_of(entry: Entry) -> Status:
    ending = peek_times(entry.path)[1]
    if ending or entry.info.sampler_pid is None:
        return ending or "unknown"
    return "recording" if sampler_lives(entry.path, entry.info) else "died"


def _runs_among(paths: Sequence[Path]) -> Iterator[tuple[Path, list[Entry]]]:
    entries = entries_of(
        sorted({path for path in paths if not is_part(path)}, key=lambda path: (path.parent, path))
    )
    yield from ((entry.path, [entry]) for entry in entries if not entry.info.has_siblings)
    for folder, own in groupby(
        (entry for entry in entries if entry.info.has_siblings), lambda entry: entry.path.parent
    ):
        yield from ((folder, attempt) for attempt in attempts_among(list(own)))


def run_table(root: Path | None) -> pd.DataFrame:
    import pandas as pd

    if root is None:
        found = list(_stored(None))
        folders = {path.parent for path, info in found if info.has_siblings}
        paths = [path for path, _ in found] + [path for folder in folders for path in folder.glob("*.gpulog")]
    elif root.exists():
        paths = [file.origin for file in files_at(root) if file.head and isinstance(file.origin, Path)]
    else:
        raise LogError(f"Cannot list {root}: it does not exist. Check the path.")
    rows = []
    for path, entries in _runs_among(paths):
        with suppress(OSError):  # The store may drop it at this moment.
            start = min(entry.start for entry in entries)
            gpus = {
                (e.info.worker, device.uuid or device.gpu) for e in entries for device in peek_devices(e.path)
            }
            latest = {(entry.info.worker, entry.info.rank): entry for entry in entries}
            status = overall_status(list(map(_status_of, latest.values())))
            seconds, workers = (
                (max(entry.end for entry in entries) - start) / 1000,
                {e.info.worker for e in entries},
            )
            rows.append((entries[0].info.name, path, start, seconds, len(workers), len(gpus), status))
    table = pd.DataFrame(rows, columns=["name", "path", "start", "seconds", "workers", "gpus", "status"])
    table["start"] = pd.to_datetime(table["start"].astype("int64"), unit="ms", utc=True)
    return table.astype({"seconds": "float64"}).sort_values("start", ascending=False, ignore_index=True)
