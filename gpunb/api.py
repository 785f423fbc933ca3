"""Recording, reading and watching runs."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta, tzinfo
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any

from gpunb.arguments import PathLike, as_path, as_seconds, read_options
from gpunb.errors import LogError
from gpunb.formats.files import LogFile, existing_files_at, files_at, is_pattern, stem_of
from gpunb.formats.gpulog_status import peek_info
from gpunb.formats.model import Status
from gpunb.recording import client, store
from gpunb.recording.request import DEFAULT_INTERVAL, GpuChoice, make_request
from gpunb.run import Origin, OwnOrigin, Run, measurement_names
from gpunb.text import printable

if TYPE_CHECKING:
    from gpunb.views.widget import ChartWidget

# Only their origins are kept, so that a run's frames go when the user lets go of it.
_own_runs: list[tuple[str | None, OwnOrigin]] = []


class Recording(Run):
    """A run that this process started, and can stop."""

    def __init__(self, ticket: client.Ticket) -> None:
        assert ticket.path
        super().__init__(origin := OwnOrigin(ticket.path, ticket.request.id))
        self._ticket, self._warnings_shown = ticket, 0
        _own_runs.append((ticket.request.name, origin))
        self._show_warnings()

    @property
    def name(self) -> str | None:
        return self._ticket.request.name

    @property
    def status(self) -> Status:
        return self._ticket.status

    @property
    def notes(self) -> list[str]:
        # A full disk or a dead sampler cannot put its own note in the log.
        return list(dict.fromkeys([*super().notes, *self._ticket.warnings]))

    def stop(self) -> Recording:
        """Take the last sample and close the log. Calling it again does nothing."""
        self._end(None)
        return self

    def _end(self, error: type[BaseException] | None) -> None:
        self._ticket.stop(status_after(error))
        self._seen_at = -math.inf
        self._show_warnings()

    def _show_warnings(self) -> None:
        fresh = self._ticket.warnings[self._warnings_shown :]
        self._warnings_shown += len(fresh)
        for text in fresh:
            say(text)

    def __enter__(self) -> Recording:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end(None if isinstance(error, SystemExit) and not error.code else kind)


def status_after(error: type[BaseException] | None) -> Status:
    if error is None:
        return "finished"
    return "failed" if issubclass(error, Exception | SystemExit) else "interrupted"


def say(text: str) -> None:
    """Tell the user something on one line. Unlike a warning, it cannot be turned into an exception."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"gpunb: {printable(text)}\n")


def start(
    name: str | None = None,
    *,
    interval: float = DEFAULT_INTERVAL,
    gpus: GpuChoice = None,
    path: PathLike | None = None,
    source: str = "auto",
) -> Recording:
    """Record in the background until the run's `stop()`, or until this process ends.

    Args:
        name: What to call the run, for `last(name)`.
        interval: Seconds between samples, from 0.01.
        gpus: Indices as nvidia-smi shows them, UUIDs, or "all". By default, those that this process may
            use: with CUDA_VISIBLE_DEVICES=2,3 they are recorded as GPU 2 and GPU 3.
        path: The log's file or directory. By default it goes to the store.
        source: Where samples come from. "auto" records the host alone if it finds no GPU.

    Raises:
        DeviceError: The source or a GPU that was asked for is not there.
        LogError: The log cannot be written.
    """
    return Recording(client.begin(make_request(name, interval, gpus, path, source)))


def record(
    name: str | None = None,
    *,
    interval: float = DEFAULT_INTERVAL,
    gpus: GpuChoice = None,
    path: PathLike | None = None,
    source: str = "auto",
) -> Recording:
    """Record a `with` block, and display nothing. The arguments are those of `start`."""
    return start(name, interval=interval, gpus=gpus, path=path, source=source)


def read(
    path: PathLike | IO[Any],
    *,
    columns: str | Iterable[str] | None = None,
    interval: float | None = None,
    tz: str | tzinfo | None = None,
    every: str | float | timedelta | None = None,
    dayfirst: bool | None = None,
    gpu_count: int | None = None,
) -> Run:
    """Open a log of gpunb's or of another tool. The format is told from the content.

    Args:
        path: A file, a directory, a glob or an open file.
        columns: The fields of an nvidia-smi query whose header is missing.
        interval: Seconds between the samples of a log without times.
        tz: The zone of times that were written without one.
        every: Keep one row a GPU and period, such as "10s", so that a log larger than memory opens.
        dayfirst: How to read 01/02/2025, where the file does not show it.
        gpu_count: How many GPUs take turns in a query that names none.

    Raises:
        LogError: Nothing can be read; the message says why and what to do.
    """
    options, period = read_options(columns, interval, tz, dayfirst, gpu_count), as_seconds("every", every)
    if hasattr(path, "read"):
        origin = Origin(None, partial(list, [_read_whole(path)]), options, period)
    elif (info := peek_info(where := as_path(path))) and info.id:
        origin = OwnOrigin(where, info.id, options, period)
    else:
        origin = Origin(where, partial(existing_files_at, where), options, period)
    run = Run(origin)
    contents = run._contents
    urgent = [note.text for log in contents.logs if not log.is_exact for note in log.notes if note.urgent]
    if trouble := list(dict.fromkeys(contents.damage + urgent)):
        more = " See run.notes for more." if len(trouble) > 3 else ""
        warnings.warn(f"gpunb: {' '.join(trouble[:3])}{more}", stacklevel=2)
    return run


def _read_whole(file: Any) -> LogFile:
    try:
        try:
            data = file.read()
        except UnicodeError:  # It was opened as text, in an encoding that is not its own.
            file.buffer.seek(0)
            data = file.buffer.read()
    except (OSError, ValueError, AttributeError, EOFError) as error:
        raise LogError(f"Cannot read the open file: {error}. Pass its path instead.") from None
    name = getattr(file, "name", None)
    worker = stem_of(Path(name).name) if isinstance(name, str | Path) and name else "log"
    return LogFile(data.encode(errors="replace") if isinstance(data, str) else bytes(data), worker)


def last(name: str | None = None) -> Run:
    """Return the newest run, or the newest called `name`: this process's own first, then the store's."""
    return Run(_newest(name))


def _newest(name: str | None) -> OwnOrigin:
    for own_name, origin in reversed(_own_runs):
        if name in (None, own_name) and origin.path.exists():
            return origin
    for path in store.logs_newest_first():
        if (info := peek_info(path)) and info.id and name in (None, info.name):
            return OwnOrigin(path, info.id)
    what = "run" if name is None else f"run called {name!r}"
    raise LogError(f"There is no {what} in {store.folders()[0]}. Record one, or open a log with gpunb.read.")


def watch(
    path: PathLike | None = None,
    *,
    measurement: str | Iterable[str] | None = None,
    columns: str | Iterable[str] | None = None,
    interval: float | None = None,
    tz: str | tzinfo | None = None,
    dayfirst: bool | None = None,
    gpu_count: int | None = None,
) -> ChartWidget:
    """Return the live widget over a log that something else writes; by default, the newest run in the store.

    It reads only new bytes, and follows the path through truncation and rotation until its `close()`.
    The other arguments are those of `read`.
    """
    from gpunb.views.feed import Feed
    from gpunb.views.widget import ChartWidget

    options = read_options(columns, interval, tz, dayfirst, gpu_count)
    if path is None:
        feed = _newest_in_store().feed()
    else:
        where = as_path(path)
        if not where.is_dir() and not is_pattern(where):
            existing_files_at(where)
        feed = Feed(partial(files_at, where), options, follow=True)
        feed.poll()
    try:
        feed.raise_if_unreadable()
        feed.chart.checked(names := measurement_names(measurement))
    except ValueError:
        feed.close()
        raise
    return ChartWidget(feed, names)


def _newest_in_store() -> OwnOrigin:
    for path in store.logs_newest_first():
        if (info := peek_info(path)) and info.id:
            return OwnOrigin(path, info.id)
    return _newest(None)
