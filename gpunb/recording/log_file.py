"""Creating a run's log without overwriting anything, and appending whole lines to it."""

import itertools
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpunb.errors import LogError
from gpunb.formats.gpulog_status import is_being_recorded, peek_info
from gpunb.formats.gpulog_writer import SUFFIX
from gpunb.formats.model import RunInfo
from gpunb.recording import store
from gpunb.sources.base import Noter
from gpunb.text import reason_of

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)


class LogFile:
    def __init__(self, path: Path, opening: str, mode: int) -> None:
        self.path = path
        self._descriptor = os.open(path, _NEW_FILE, mode)
        self._size = 0
        try:
            self.append(opening)
        except OSError:
            self.close()
            path.unlink()
            raise

    def append(self, text: str) -> None:
        """Write all of `text` or, on a full disk, none of it."""
        data = text.encode()
        try:
            written = 0
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._size)
            raise
        self._size += len(data)

    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)


def create_log(
    path: Path | None, stores: Sequence[Path], info: RunInfo, opening: str, note: Noter
) -> LogFile:
    """Create the log at `path`, or else in the first of `stores` that can be written."""
    assert info.id is not None and info.start is not None
    entry = store.entry_name(info.id, int(info.start))
    log = None if path is None else _create_at(path, f"{_file_word(info.worker)}-{entry}", opening, note)
    faults = []
    for place, folder in enumerate(stores):
        try:
            folder = store.prepare(folder, is_fallback=place > 0)
            if log is not None:
                store.point_to(folder, entry, info.id, log.path)
                return log
            log = LogFile(folder / f"{entry}{SUFFIX}", opening, 0o600)
        except OSError as error:
            faults.append(f"{folder} ({reason_of(error)})")
            continue
        if faults:
            note(f"The log is in {folder}, because gpunb cannot write to {faults[0]}.")
        break
    if log is None:
        raise LogError(f"Cannot write a log in {' or '.join(faults)}. Set GPUNB_DIR, or give a path with -f.")
    return log


def _file_word(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _create_at(path: Path, name_in_folder: str, opening: str, note: Noter) -> LogFile:
    try:
        if path.is_dir() or not (path.suffix or os.path.lexists(path)):
            path /= f"{name_in_folder}{SUFFIX}"
        elif os.path.lexists(path):
            note(f"The earlier log at {path} was moved aside to {_move_aside(path).name}.", urgent=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return LogFile(path, opening, 0o666)
    except OSError as error:
        raise LogError(f"Cannot write the log {path}: {reason_of(error)}. Choose another path.") from None


def _move_aside(path: Path) -> Path:
    earlier = peek_info(path)
    if earlier is None:
        raise LogError(f"{path} exists and is not a gpunb log, so it is left alone. Choose another path.")
    if is_being_recorded(path, earlier):
        raise LogError(f"{path} is still being recorded. Stop that run, or choose another path.")
    started = earlier.start / 1000 if earlier.start else path.stat().st_mtime
    date = time.strftime("%Y%m%d-%H%M%S", time.localtime(started))
    for attempt in itertools.count(1):
        aside = path.with_name(f"{path.stem}.{date}{f'-{attempt}' if attempt > 1 else ''}{path.suffix}")
        with suppress(FileExistsError):
            aside.touch(exist_ok=False)  # Claims the name, which a rename alone would not.
            break
    try:
        return path.replace(aside)
    except OSError:
        aside.unlink()
        raise
