"""A run: its log on disk, and the doors to its frames, its answers and its views."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gpunb.arguments import PathLike, as_path, measurement_names
from gpunb.errors import LogError
from gpunb.formats.model import Status
from gpunb.origin import Origin
from gpunb.recording.pruning import hold

if TYPE_CHECKING:
    import pandas as pd
    from bokeh.plotting import figure

    from gpunb.analysis.diagnosis.findings import Findings
    from gpunb.analysis.facts import Facts
    from gpunb.formats.contents import Contents
    from gpunb.views.widget import ChartWidget

_SAME_LOOK_SECONDS = 0.02


class Run:
    """The samples of one recording, or of another tool's log. Get one from `record`, `read` or `last`.

    While the run is recorded, each look at it reads the log again.
    """

    def __init__(self, origin: Origin, narrow: Callable[[Contents], Contents] | None = None) -> None:
        self._origin, self._narrow = origin, narrow
        self._loaded: Contents | None = None
        if (path := origin.path) and (release := hold(path)):
            weakref.finalize(self, release)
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
        self._seen_at = -math.inf
        return self._contents.status

    @property
    def spans(self) -> pd.DataFrame:
        """A row a span: name, start and end as elapsed seconds, depth, worker and rank."""
        return self._contents.spans.drop(columns="peaks")

    @property
    def marks(self) -> pd.DataFrame:
        return self._contents.marks

    def select(
        self,
        worker: str | Iterable[str] | None = None,
        gpu: int | Iterable[int] | None = None,
        span: str | Iterable[str] | None = None,
    ) -> Run:
        """Return a narrower run: some workers, some GPUs, or the time inside the spans of some names."""
        from gpunb.analysis.selection import Selection

        selection, outer = Selection(worker, gpu, span), self._narrow
        selection.check(self._contents)
        narrower = Run(self._origin, lambda whole: selection.apply(outer(whole) if outer else whole))
        narrower._loaded = selection.apply(self._contents)
        return narrower

    def summary(self, by: Literal["gpu", "span", "worker"] = "gpu") -> pd.DataFrame:
        """Return totals and time-weighted means, with a row for each GPU, each span name and GPU, or each worker."""
        from gpunb.analysis.summary import summarise

        return summarise(self._facts(), by)

    def energy(self, price: float | None = None, co2: float | None = None) -> pd.DataFrame:
        """Return what each of the job's GPUs consumed. `price` is that of a kWh, and `co2` is in kg a kWh."""
        from gpunb.analysis.energy import energy_table

        return energy_table(self._facts(), price, co2)

    def lines(self) -> pd.DataFrame:
        """Return a row for each line that was seen running, the longest first.

        `share` is from 0 to 1. `sm` is the busiest GPU's utilisation meanwhile, for lines that ran in stretches
        longer than the driver's averaging. A GPU works asynchronously, so its time shows on lines that wait for it.
        """
        from gpunb.analysis.lines import line_table
        from gpunb.analysis.summary import labelled

        return labelled(line_table(facts := self._facts()).drop(columns=["waits", "loads"]), facts)

    def diagnose(self, **thresholds: float) -> Findings:
        """Return a list of findings, most important first. They are heuristics; a healthy run has none."""
        from gpunb.analysis.diagnosis import diagnose

        return diagnose(self._facts(), thresholds)

    def _facts(self) -> Facts:
        from gpunb.analysis.facts import Facts

        return Facts(self._contents)

    def report(self, path: PathLike, code: bool = True) -> Path:
        """Write one HTML file that works offline. With `code=False` it holds no source lines."""
        from gpunb.formats.saving import save_page
        from gpunb.views.report import report_html

        page = report_html(self._contents if code else self._contents.without_code())
        save_page(page, target := self._target(path))
        return target

    def plot(self, measurement: str | None = None) -> figure:
        """Return a Bokeh figure of one measurement, by default utilisation, for `bokeh.io.show`."""
        from gpunb.views.chart import Chart
        from gpunb.views.figure import figure_of

        return figure_of(Chart.of(self._contents, most_points=4000), measurement_names(measurement))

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
            sources = [file.origin for file in self._origin.files() if isinstance(file.origin, Path)]
            is_source = any(os.path.samefile(target, source) for source in sources)
            if is_source:
                raise ValueError(f"{target} is this run's own log, so it is left alone. Choose another path.")
        return target

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from gpunb.views.overview import overview_bundle

        return overview_bundle(self._contents)

    def __str__(self) -> str:
        from gpunb.views.overview import overview_text

        return overview_text(self._contents)

    def __repr__(self) -> str:
        return f"<gpunb.Run {str(self.path or 'from an open file')!r}>"
