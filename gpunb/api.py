"""Recording, reading and watching runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gpunb import finding_runs
from gpunb.arguments import PathLike, as_path, as_seconds, measurement_names, read_options
from gpunb.errors import LogError
from gpunb.formats.files import LogFile, existing_files_at, is_pattern, stem_of
from gpunb.formats.gpulog_status import peek_info
from gpunb.formats.parser import Options
from gpunb.inside.lines import callers_namespace
from gpunb.origin import OpenFileOrigin, Origin, OwnOrigin, PathOrigin
from gpunb.recording.request import DEFAULT_INTERVAL, GpuChoice, make_request
from gpunb.recording_run import Recording
from gpunb.run import Run

if TYPE_CHECKING:
    import pandas as pd

    from gpunb.views.comparison import Comparison
    from gpunb.views.feed import Feed
    from gpunb.views.widget import ChartWidget


def start(
    name: str | None = None,
    *,
    interval: float = DEFAULT_INTERVAL,
    gpus: GpuChoice = None,
    path: PathLike | None = None,
    source: str = "auto",
    max_bytes: int | None = None,
    backups: int | None = None,
    cluster: Any = None,
    code: bool = True,
) -> Recording:
    """Record in the background until the run's `stop()`, or until this process ends.

    Args:
        name: What to call the run, for `last(name)`.
        interval: Seconds between samples, from 0.01.
        gpus: Indices as nvidia-smi shows them, UUIDs, or "all". By default, those that this process may
            use: with CUDA_VISIBLE_DEVICES=2,3 they are recorded as GPU 2 and GPU 3.
        path: The log's file or directory. By default it goes to the store.
        source: Where samples come from. "auto" records the host alone if it finds no GPU.
        max_bytes: Rotate the log into parts of at most this size. `read` joins them.
        backups: How many earlier parts to keep. By default, all.
        cluster: A `dask.distributed.Client`, whose workers' machines are recorded in place of this one's GPUs.
        code: Whether the log may hold the source of the lines that are seen running.

    Raises:
        DeviceError: The source or a GPU that was asked for is not there.
        LogError: The log cannot be written.
    """
    request = make_request(name, interval, gpus, path, source, max_bytes, backups)
    return Recording(request, cluster, callers_namespace(), code)


def record(
    name: str | None = None,
    *,
    interval: float = DEFAULT_INTERVAL,
    gpus: GpuChoice = None,
    path: PathLike | None = None,
    source: str = "auto",
    max_bytes: int | None = None,
    backups: int | None = None,
    cluster: Any = None,
    code: bool = True,
) -> Recording:
    """Record a `with` block, and display nothing. The arguments are those of `start`."""
    request = make_request(name, interval, gpus, path, source, max_bytes, backups)
    return Recording(request, cluster, callers_namespace(), code)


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
    if _origin_named(path):
        raise LogError(f"{path!r} is the name of a run, and not a file. Open it with gpunb.last({path!r}).")
    origin = OpenFileOrigin(_read_whole(path)) if hasattr(path, "read") else origin_at(as_path(path))
    origin.options, origin.every = options, period
    run = Run(origin)
    contents = run._contents
    if isinstance(origin, PathOrigin) and all(log.info.has_siblings for log in contents.logs):
        origin.pin(contents.logs[0].info.id)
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


def origin_at(path: Path) -> Origin:
    return OwnOrigin(path, info.id) if (info := peek_info(path)) and info.id else PathOrigin(path)


def _origin_named(name: object) -> Origin | None:
    """Return the run of this name, if it is no file's."""
    if isinstance(name, str) and not as_path(name).exists() and not is_pattern(as_path(name)):
        with suppress(LogError):
            return finding_runs.newest(name)
    return None


def last(name: str | None = None) -> Run:
    """Return the newest run, or the newest called `name`, also after the kernel died.

    This process's runs come first, then this notebook's, then those from this folder, then the rest of the store.
    """
    return Run(finding_runs.newest(name))


def runs(root: PathLike | None = None) -> pd.DataFrame:
    """List the runs in the store, or below `root`, newest first, without reading their samples."""
    return finding_runs.run_table(None if root is None else as_path(root))


def resolve(run: Run | PathLike) -> Run:
    """Return the run that a path or a name stands for. A name wins over a file of the same name without a suffix."""
    if isinstance(run, Run):
        return run
    if isinstance(run, str) and not (as_path(run).exists() and as_path(run).suffix):
        try:
            return last(run)
        except LogError:
            if not (as_path(run).exists() or is_pattern(as_path(run))):
                raise LogError(
                    f"{run!r} is neither a file nor the name of a run. gpunb.runs() lists them."
                ) from None
    return read(run)


def compare(*runs: Run | PathLike) -> Comparison:
    """Overlay runs on their elapsed time, with a table of their differences from the first.

    Each is a `Run`, a path, or a name, which means its newest run.
    """
    from gpunb.views.comparison import Comparison

    if len(runs) < 2:
        raise ValueError('compare takes two runs or more, as in gpunb.compare("bs32", "bs64").')
    found = list(map(resolve, runs))
    return Comparison(
        [(run.name or stem_of(run.path.name if run.path else "log"), run._contents) for run in found]
    )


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
    """Return the live widget over a log that something else writes: a path, a run's name, or else the newest run.

    It reads only new bytes, and follows the path through truncation and rotation until its `close()`.
    The other arguments are those of `read`.
    """
    from gpunb.views.widget import ChartWidget

    feed = open_feed(path, read_options(columns, interval, tz, dayfirst, gpu_count))
    try:
        return ChartWidget(feed, feed.chart.known(measurement_names(measurement)))
    except ValueError:
        feed.close()
        raise


def open_feed(path: PathLike | None, options: Options) -> Feed:
    origin, is_open_ended = finding_runs.newest_in_store() if path is None else _origin_named(path), False
    if origin is None:
        origin = origin_at(where := as_path(path))
        if not where.is_dir() and not is_pattern(where):
            existing_files_at(where)
        is_open_ended = isinstance(origin, PathOrigin)
    origin.options = options
    feed = origin.feed()
    feed.is_open_ended = is_open_ended
    feed.raise_if_unreadable()
    return feed
