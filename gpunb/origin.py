"""Where a run's logs are, and how to read them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpunb.errors import LogError
from gpunb.formats.files import LogFile, existing_files_at, files_at, log_file, newest_attempt
from gpunb.formats.gpulog_status import earlier_parts, find_run, is_part
from gpunb.formats.model import RunInfo
from gpunb.formats.parser import Options

if TYPE_CHECKING:
    from gpunb.formats.contents import Contents
    from gpunb.views.feed import Feed


class Origin:
    options = Options()
    every: float | None = None
    notes: Sequence[str] = ()

    @property
    def path(self) -> Path | None:
        return None

    def files(self) -> Sequence[LogFile]:
        raise NotImplementedError

    def follow(self, log: Path) -> None:
        """Take note that the sampler has gone on in a copy of its log."""
        raise NotImplementedError

    def load(self, every: float | None = None) -> Contents:
        from gpunb.analysis.unthinned import Unthinned
        from gpunb.formats.frames import assemble
        from gpunb.formats.loading import Thinning, load

        files, period, unthinned = self.files(), self.every or every, Unthinned()
        for tries_left in (2, 1, 0):
            try:
                parts, damage = load(files, self.options, Thinning(period, unthinned.add) if period else None)
                if not damage or not tries_left or files == self.files():
                    break
            except LogError:
                if not tries_left or files == self.files():
                    raise
            files = self.files()  # A log was rotated or moved aside while it was read.
        for note in self.notes:
            for part in parts:
                part.log.note(note)
        contents = assemble(parts, damage, self.options.zone)
        if period:
            contents.unthinned = unthinned.by_device(contents.shifts, contents.numbers)
        return contents

    def feed(self) -> Feed:
        from gpunb.views.feed import Feed

        feed = Feed(self.files, self.options)
        feed.poll()
        return feed


class OpenFileOrigin(Origin):
    def __init__(self, file: LogFile) -> None:
        self._file = file

    def files(self) -> Sequence[LogFile]:
        return [self._file]


class PathOrigin(Origin):
    """A file, a glob, or a directory: of that, the newest attempt or the one that a run's id belongs to."""

    def __init__(self, path: Path, run_id: str | None = None) -> None:
        self._path, self._run_id = path, run_id
        self._listed: list[LogFile] = []
        self._chosen: list[LogFile] = []

    @property
    def path(self) -> Path:
        return self._path

    def files(self) -> Sequence[LogFile]:
        listed = files_at(self._path) or existing_files_at(self._path)
        if not self._path.is_dir():
            return listed
        if listed != self._listed:
            self._listed, (self._chosen, self.notes) = listed, newest_attempt(listed, self._run_id)
        return self._chosen

    def follow(self, log: Path) -> None:
        if not files_at(self._path):  # Else the other ranks' logs are still there.
            self._path = log.parent

    def pin(self, run_id: str | None) -> None:
        """Keep to one attempt from now on, even if a later one is launched into the directory."""
        self._run_id = self._run_id or run_id


class OwnOrigin(Origin):
    """One of gpunb's own logs with its earlier parts, known by its run's id wherever a later run has moved it."""

    def __init__(self, path: Path, run_id: str) -> None:
        self._first_path = self._path = path
        self._run_id = run_id
        self._files: list[LogFile] = []

    def follow(self, log: Path) -> None:
        self._first_path = self._path = log

    def _find(self) -> Path | None:
        found = find_run(self._path, self._run_id) or find_run(self._first_path, self._run_id)
        if found is None:
            time.sleep(0.01)  # Between the two renames of a rotation, there is no file at the path.
            found = find_run(self._path, self._run_id)
        self._path = found or self._path
        return found

    @property
    def path(self) -> Path:
        return self._find() or self._first_path

    def files(self) -> Sequence[LogFile]:
        # Until the log rotates or moves, a live view need not search the folder again.
        if (
            not self._files
            or log_file(self._path, self._path.stem) != self._files[-1]
            or len(self._files) > 1
        ):
            self._files = self._search()
        return self._files

    def _search(self) -> list[LogFile]:
        if (path := self._find()) is None:
            raise LogError(
                f"This run's log is no longer at {self._first_path}: it was deleted, renamed or overwritten. "
                "If you moved it, open it with gpunb.read."
            )
        latest = log_file(path, path.stem)
        earlier = (
            [] if is_part(path) else [log_file(part, part.stem) for part in earlier_parts(path, self._run_id)]
        )
        return list({file.head: file for file in (*earlier, latest)}.values())


def origin_of(path: Path, info: RunInfo) -> Origin:
    """Return the whole run that one of gpunb's own logs belongs to."""
    assert info.id
    return PathOrigin(path.parent, info.id) if info.is_one_of_many else OwnOrigin(path, info.id)
