"""Creating a run's log without overwriting anything, appending whole lines to it, and rotating it."""

import itertools
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from gpunb.errors import LogError
from gpunb.formats.gpulog_status import earlier_parts, is_being_recorded, part_path, peek_info
from gpunb.formats.gpulog_writer import SUFFIX, record_line
from gpunb.formats.model import RunInfo
from gpunb.recording import store
from gpunb.recording.request import Request
from gpunb.sources.base import Noter
from gpunb.text import reason_of

_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
_CONTINUED = record_line("end", {"status": "continued"})
_ROOM_FOR_THE_END = 200

Opening = Callable[[RunInfo], str]


class LogFile:
    def __init__(self, path: Path, info: RunInfo, opening: Opening, request: Request) -> None:
        self.path, self.max_bytes = path, request.max_bytes
        self._info, self._opening, self._request = info, opening, request
        self._descriptor, self._size = self._create(path, opening(info))
        self._opening_size = self._size

    def _create(self, path: Path, text: str) -> tuple[int, int]:
        descriptor = os.open(path, _NEW_FILE, 0o600 if self._info.is_temporary else 0o666)
        try:
            return descriptor, _write_all(descriptor, text)
        except OSError:
            os.close(descriptor)
            path.unlink()
            raise

    def append(self, text: str) -> None:
        """Write all of `text` or, on a full disk, none of it."""
        try:
            self._size += _write_all(self._descriptor, text)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._size)
            raise

    def is_full(self, more: int) -> bool:
        has_content = more and self._size > self._opening_size
        return bool(self.max_bytes and has_content and self._size + more + _ROOM_FOR_THE_END > self.max_bytes)

    def rotate(self, standing: str) -> None:
        """Give the full part a numbered name, and go on at the same path."""
        assert self._info.id
        following = replace(self._info, part=self._info.part + 1)
        draft = self.path.with_name(f".{self._info.id}.next")
        descriptor, size = self._create(draft, self._opening(following) + standing)
        try:
            if os.name == "nt":  # Windows renames no file that is open.
                os.close(descriptor)
                self.close()
            self.path.rename(full := part_path(self.path, self._info.id, self._info.part))
            draft.rename(self.path)
        except OSError:
            draft.unlink(missing_ok=True)
            if os.name != "nt":
                os.close(descriptor)
            raise
        finally:
            if os.name == "nt":
                descriptor = self._descriptor = os.open(self.path, _NEW_FILE & ~os.O_EXCL)
        if os.name != "nt":
            self.close()
        self._descriptor, self._size, self._opening_size, self._info = descriptor, size, size, following
        with suppress(OSError):
            with full.open("a", newline="") as file:
                file.write(_CONTINUED)
            for old in (
                earlier_parts(self.path, following.id or "")[::-1][self._request.backups :]
                if self._request.backups is not None
                else ()
            ):
                old.unlink()

    def is_deleted(self) -> bool:
        with suppress(OSError):
            # Some network file systems count no links at all, so the path is asked too.
            if (own := os.fstat(self._descriptor)).st_nlink == 0:
                return not (self.path.exists() and os.path.samestat(own, self.path.stat()))
        return False

    def rescue(self) -> None:
        """Go on in a copy in the store. Whoever is emptying the old folder must not find a new file in it."""
        stores = sorted(
            enumerate(map(Path, self._request.stores)), key=lambda entry: entry[1] in self.path.parents
        )
        for place, folder in stores:
            try:
                path = _path_in(store.prepare(folder, is_fallback=place > 0), self._request, self._info)
                self._go_on_in_a_copy(path)
                return
            except OSError:
                if (place, folder) == stores[-1]:
                    raise

    def _go_on_in_a_copy(self, path: Path) -> None:
        descriptor = os.open(path, _NEW_FILE, 0o600)
        try:
            with (
                open(self._descriptor, "rb", closefd=False) as old,
                open(descriptor, "ab", closefd=False) as new,
            ):
                old.seek(0)
                shutil.copyfileobj(old, new)
        except OSError:
            os.close(descriptor)
            path.unlink()
            raise
        self.close()
        self._descriptor, self.path = descriptor, path

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)


def _write_all(descriptor: int, text: str) -> int:
    data, written = text.encode(), 0
    while written < len(data):
        written += os.write(descriptor, data[written:])
    return written


def create_log(request: Request, info: RunInfo, opening: Opening, note: Noter) -> LogFile:
    """Create the log at the request's path, or else in the first of its stores that can be written."""
    assert info.start is not None
    entry, log, faults = store.entry_name(request.id, int(info.start)), None, []
    if request.path:
        path = Path(request.path)
        try:
            if request.is_directory:
                path /= f"{file_word(info.worker)}-{entry}{SUFFIX}"
            elif os.path.lexists(path):
                note(f"The earlier log at {path} was moved aside to {_move_aside(path).name}.", urgent=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            log = LogFile(path, info, opening, request)
        except OSError as error:
            raise LogError(f"Cannot write the log {path}: {reason_of(error)}. Choose another path.") from None
        if not request.is_listed:
            return log
    for place, folder in enumerate(map(Path, request.stores)):
        try:
            folder = store.prepare(folder, is_fallback=place > 0)
            if log is not None:
                store.point_to(folder, entry, request.id, log.path)
                return log
            log = LogFile(_path_in(folder, request, info), info, opening, request)
        except OSError as error:
            faults.append(f"{folder} ({reason_of(error)})")
            continue
        if faults:
            note(f"The log is in {folder}, because gpunb cannot write to {faults[0]}.")
        break
    if log is None:
        raise LogError(f"Cannot write a log in {' or '.join(faults)}. Set GPUNB_DIR, or give a path with -f.")
    return log


def _path_in(folder: Path, request: Request, info: RunInfo) -> Path:
    """Return the log's path in one of the store's folders."""
    entry = store.entry_name(request.id, int(info.start or 0))
    if not request.is_directory:
        return folder / f"{entry}{SUFFIX}"
    shared = entry
    if request.claim_scope and request.root_pid:  # All ranks must come to the same name.
        with suppress(psutil.Error):
            launched_ms = int(1000 * psutil.Process(request.root_pid).create_time())
            shared = store.entry_name(request.claim_scope, launched_ms)
    (folder / shared).mkdir(mode=0o700, exist_ok=True)
    return folder / shared / f"{file_word(info.worker)}-{entry}{SUFFIX}"


def file_word(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)[:80]


def _move_aside(path: Path) -> Path:
    earlier = peek_info(path)
    if earlier is None and not _is_another_tools_log(path):
        raise LogError(f"{path} exists and is not a GPU log, so it is left alone. Choose another path.")
    if is_being_recorded(path, earlier) if earlier else time.time() - path.stat().st_mtime < 5:
        raise LogError(f"{path} is still being recorded. Stop that run, or choose another path.")
    started = earlier.start / 1000 if earlier and earlier.start else path.stat().st_mtime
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


def _is_another_tools_log(path: Path) -> bool:
    """The older gpumon package left dmon's output at the same paths."""
    from gpunb.formats.dmon import DmonParser
    from gpunb.formats.parser import Context

    if not path.is_file():
        return False
    with path.open(errors="replace") as file:
        return DmonParser.recognises(file.readline(4096), Context())
