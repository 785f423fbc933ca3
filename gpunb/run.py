"""A run: its log on disk, and the doors to its frames, its answers and its views."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gpunb.arguments import PathLike, as_path
from gpunb.errors import LogError
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import find_run
from gpunb.formats.model import Status
from gpunb.formats.parser import Options

if TYPE_CHECKING:
    import pandas as pd
    from bokeh.plotting import figure

    from gpunb.analysis.facts import Facts
    from gpunb.formats.frames import Contents
    from gpunb.views.feed import Feed
    from gpunb.views.widget import ChartWidget

_SAME_LOOK_SECONDS = 0.02


class Origin:
    """Where a run's logs are, and how to read them."""

    def __init__(
        self,
        path: Path | None,
        list_files: Callable[[], Sequence[LogFile]],
        options: Options | None = None,
        every: float | None = None,
    ) -> None:
        self._path, self.list_files = path, list_files
        self.options, self.every = options or Options(), every

    @property
    def path(self) -> Path | None:
        return self._path

    def load(self) -> Contents:
        from gpunb.formats.frames import assemble
        from gpunb.formats.loading import load

        return assemble(*load(self.list_files(), self.options, self.every), self.options.zone)

    def feed(self) -> Feed:
        from gpunb.views.feed import Feed

        def files() -> Sequence[LogFile]:
            with suppress(LogError):
                return self.list_files()
            return []

        feed = Feed(files, self.options, follow=False)
        feed.poll()
        return feed


class OwnOrigin(Origin):
    """One of gpunb's own logs, known by its run's id wherever a later run has moved it."""

    def __init__(
        self, path: Path, run_id: str, options: Options | None = None, every: float | None = None
    ) -> None:
        super().__init__(path, self._files, options, every)
        self._first_path, self._run_id = path, run_id

    @property
    def path(self) -> Path:
        self._path = find_run(self._path or self._first_path, self._run_id) or find_run(
            self._first_path, self._run_id
        )
        return self._path or self._first_path

    def _files(self) -> list[LogFile]:
        if self.path and self._path is None:
            raise LogError(
                f"This run's log is no longer at {self._first_path}: it was deleted, renamed or overwritten. "
                "If you moved it, open it with gpunb.read."
            )
        return [LogFile(self.path, self._run_id)]


class Run:
    """The samples of one recording, or of another tool's log. Get one from `record`, `read` or `last`.

    While the run is recorded, each look at it reads the log again.
    """

    def __init__(self, origin: Origin, narrow: Callable[[Contents], Contents] | None = None) -> None:
        self._origin, self._narrow = origin, narrow
        self._loaded: Contents | None = None
        self._loaded_at = self._seen_at = -math.inf

    @property
    def _contents(self) -> Contents:
        now = time.monotonic()
        # The two looks in `run.df[run.df.gpu == 0]` must see the same rows.
        is_same_look = now - self._seen_at < _SAME_LOOK_SECONDS and now - self._loaded_at < 1
        if self._loaded is None or (self._loaded.status == "recording" and not is_same_look):
            try:
                whole = self._origin.load()
                self._loaded = self._narrow(whole) if self._narrow else whole
            except LogError:
                if self._loaded is None:
                    raise
            self._loaded_at = time.monotonic()
        self._seen_at = time.monotonic()
        return self._loaded

    @property
    def df(self) -> pd.DataFrame:
        """A row a GPU and sample: timestamp, elapsed, worker, gpu, then the measurements."""
        return self._contents.df

    @property
    def host(self) -> pd.DataFrame:
        """A row a machine and sample: timestamp, elapsed, worker, then the host's measurements."""
        return self._contents.host

    @property
    def devices(self) -> pd.DataFrame:
        """A row a GPU. `used` says whether the recorded process tree held it."""
        return self._contents.devices

    @property
    def processes(self) -> pd.DataFrame:
        """A row for each time that a process was seen on a GPU."""
        return self._contents.processes

    @property
    def path(self) -> Path | None:
        """Where the log is now; None if it was read from an open file."""
        return self._origin.path

    @property
    def name(self) -> str | None:
        return next((log.info.name for log in self._contents.logs if log.info.name), None)

    @property
    def workers(self) -> list[str]:
        return self._contents.workers

    @property
    def notes(self) -> list[str]:
        """What was skipped, assumed or unavailable."""
        return self._contents.notes

    @property
    def status(self) -> Status:
        return self._contents.status

    def summary(self, by: Literal["gpu", "worker"] = "gpu") -> pd.DataFrame:
        """Return totals and time-weighted means, with a row for each GPU or worker."""
        from gpunb.analysis.summary import summarise

        return summarise(self._facts(), by)

    def _facts(self) -> Facts:
        from gpunb.analysis.facts import Facts

        contents = self._contents
        return Facts(
            contents.df, contents.host, contents.intervals, contents.inventory, contents.is_simulated
        )

    def plot(self, measurement: str | None = None) -> figure:
        """Return a Bokeh figure of one measurement, by default utilisation."""
        from gpunb.views.chart import Chart
        from gpunb.views.figure import figure_of

        chart = Chart.of(self._contents, most_points=4000)
        return figure_of(chart, chart.checked([] if measurement is None else [measurement])[0])

    def widget(self, measurement: str | Iterable[str] | None = None) -> ChartWidget:
        """Return the plot with its selector, which is live while the run is recorded."""
        from gpunb.views.chart import Chart
        from gpunb.views.widget import ChartWidget

        data = (
            self._origin.feed()
            if self.status == "recording" and not self._narrow
            else Chart.of(self._contents)
        )
        names = measurement_names(measurement)
        (data if isinstance(data, Chart) else data.chart).checked(names)
        return ChartWidget(data, names)

    def save(self, path: PathLike) -> Path:
        """Write everything as .gpulog, or the samples as .csv or .parquet. The file appears whole or not at all."""
        from gpunb.formats.saving import save

        save(self._contents, target := self._target(path))
        return target

    def _target(self, path: PathLike) -> Path:
        target = as_path(path)
        with suppress(LogError, OSError):
            sources = [file.origin for file in self._origin.list_files() if isinstance(file.origin, Path)]
            is_source = any(os.path.samefile(target, source) for source in sources)
            if is_source:
                raise ValueError(f"{target} is this run's own log, so it is left alone. Choose another path.")
        return target

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from gpunb.views.chart import Chart
        from gpunb.views.still import bundle

        chart = Chart.of(self._contents)
        return bundle(chart, chart.checked([]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        from gpunb.views.chart import Chart
        from gpunb.views.table import as_text, table_of

        return as_text(table_of(Chart.of(self._contents)))

    def __repr__(self) -> str:
        return f"<gpunb.Run {str(self.path or 'from an open file')!r}>"


def measurement_names(measurement: str | Iterable[str] | None) -> list[str]:
    entries = [measurement] if isinstance(measurement, str) else measurement or []
    return list(dict.fromkeys(name.strip() for entry in entries for name in entry.split(",") if name.strip()))
