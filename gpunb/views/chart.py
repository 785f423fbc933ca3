"""What every view draws: a run's traces, with their names, colours and axes."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpunb.analysis.series import series_in
from gpunb.formats.blocks import Block
from gpunb.formats.merging import inventory_of
from gpunb.formats.model import Log, Status
from gpunb.formats.origins import origin_ms
from gpunb.measurements import CATALOGUE, HOST_NAMES, Measurement, describe
from gpunb.text import listed
from gpunb.views.means import Grid
from gpunb.views.trace import Trace

if TYPE_CHECKING:
    from gpunb.formats.contents import Contents

# Okabe and Ito's colours, with a darker yellow and a violet for their black, so that all show on dark and light.
COLOURS = ("#1f83c9", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#b3a60f", "#8a6fd6")
DASHES: tuple[tuple[int, ...], ...] = ((), (7, 4), (2, 3), (9, 3, 2, 3))
# Cividis, from low to high, which reads the same with any kind of colour blindness.
HEAT = (
    "#00224e",
    "#123570",
    "#3b496c",
    "#575d6d",
    "#707173",
    "#8a8678",
    "#a59c74",
    "#c3b369",
    "#e1cc55",
    "#fee838",
)
CROWD = 32
"""More lines than this are drawn as a heatmap."""
MUTED = "#9a9a9a"
_MOST_POINTS, _FEWEST_POINTS, _MOST_VALUES = 1000, 24, 400_000
_DEFAULTS = ("sm", "smutil", "pwr", "fb", "fb_pct", "temp")
_CEILINGS = {measurement.limit for measurement in CATALOGUE.values()}


class Line(NamedTuple):
    trace: Trace
    label: str
    detail: str
    colour: str
    dash: tuple[int, ...]
    is_muted: bool
    """Whether it is a neighbour's GPU."""


class Chart:
    def __init__(self, most_points: int = _MOST_POINTS) -> None:
        self.logs: list[Log] = []
        self.traces: dict[tuple[str, int | None], Trace] = {}
        self.status: Status = "unknown"
        self.notices: list[str] = []
        """What the viewer must know, beyond the logs' own urgent notes."""
        self.shifts: dict[Log, float] = {}
        self.is_comparison = False
        """Whether each worker is a run of its own."""
        self.device_count = 0
        self.origin_ms: float | None = None
        """The time at which `elapsed` is 0, where the logs have dates."""
        self._most_points = most_points

    @classmethod
    def of(cls, contents: "Contents", most_points: int = _MOST_POINTS) -> "Chart":
        chart = cls(most_points)
        chart.logs, chart.status, chart.notices = contents.logs, contents.status, contents.damage
        intervals, chart.shifts = contents.intervals, contents.shifts
        chart.device_count, chart.origin_ms = len(contents.inventory), origin_ms(contents.shifts)
        limit = chart._limit(len(contents.df.columns))
        for frame in (contents.df, contents.host):
            for series in series_in(frame, contents):
                trace = chart._trace(series.worker, series.gpu)
                trace.add(series.elapsed, series.columns, intervals.get(series.worker), limit)
                trace.totals = series.unthinned or trace.totals
                if series.gpu is None and chart.status == "died":  # By the last samples, the process is gone.
                    for name in trace.names:
                        trace.latest[name] = float(series.columns[name][~np.isnan(series.columns[name])][-1])
        for frame in (contents.wider.df, contents.wider.host) if contents.wider else ():
            for series in series_in(frame, contents, contents.windows):
                if (series.worker, series.gpu) in chart.traces:
                    chart.traces[series.worker, series.gpu].totals = series.tally()
        return chart

    def add(self, log: Log, block: Block, shift: float, is_host: bool) -> None:
        limit, names = self._limit(len(block.columns) + 1), list(block.columns)
        values = np.array([block.elapsed + shift, *block.columns.values()])
        for gpu in sorted(set(block.gpu.tolist())):
            elapsed, *own = values[:, block.gpu == gpu]
            trace = self._trace(log.info.worker, None if is_host else gpu)
            trace.add(elapsed, dict(zip(names, own, strict=True)), log.info.interval, limit)

    def _trace(self, worker: str, gpu: int | None) -> Trace:
        if (worker, gpu) not in self.traces:
            self.traces[worker, gpu] = Trace(worker, gpu)
        return self.traces[worker, gpu]

    def _limit(self, columns: int) -> int:
        count = max(len(self.traces), self.device_count, 1)
        allowed = _MOST_VALUES * self._most_points // _MOST_POINTS // (count * columns)
        return max(_FEWEST_POINTS, min(self._most_points, allowed))

    @property
    def name(self) -> str | None:
        return (
            None if self.is_comparison else next((log.info.name for log in self.logs if log.info.name), None)
        )

    @property
    def is_simulated(self) -> bool:
        return any(log.info.simulated for log in self.logs)

    @property
    def assumption(self) -> str:
        """What the time axis has to admit."""
        return ", assuming 1 s a sample" if any(log.info.interval_assumed for log in self.logs) else ""

    @property
    def warnings(self) -> list[str]:
        urgent = (note.text for log in self.logs for note in log.notes if note.urgent)
        return list(dict.fromkeys([*self.notices, *urgent]))

    def time_range(self) -> tuple[float, float]:
        times = [trace.points[0] for trace in self.traces.values()]
        return min((float(t[0]) for t in times), default=0), max((float(t[-1]) for t in times), default=0)

    def grid(self, buckets: int) -> Grid:
        """Return a heatmap's columns: each at least so wide that a GPU has a sample in it."""
        shortest = max((max(trace.pace, trace.means().seconds) for trace in self.traces.values()), default=0)
        return Grid.over(*self.time_range(), buckets, shortest)

    def lines(self) -> list[Line]:
        """List this job's GPUs, then the neighbours', then the hosts."""
        devices = inventory_of(self.logs)
        workers = {worker: place for place, worker in enumerate(dict.fromkeys(key[0] for key in self.traces))}
        job_seen_on = {worker for (worker, _), device in devices.items() if device.used}
        gpus = sorted(
            (key for key in self.traces if key[1] is not None),
            key=lambda key: (workers[key[0]], key[1]),
        )
        hosts = [key for key in self.traces if key[1] is None]
        lines = []
        for keys in (gpus, hosts):
            for place, (worker, gpu) in enumerate(keys):
                device = None if gpu is None else devices.get((worker, gpu))
                is_muted = (
                    worker in job_seen_on and device is not None and not device.used and not device.allotted
                )
                label = "Host" if gpu is None else f"GPU {gpu}"
                if len(workers) > 1:
                    label = worker if gpu is None else f"{worker} {label}"
                colour = MUTED if is_muted else COLOURS[place % len(COLOURS)]
                dash = DASHES[place // len(COLOURS) % len(DASHES)]
                if self.is_comparison:
                    turn = sum(key[0] == worker for key in keys[:place])
                    colour, dash = COLOURS[workers[worker] % len(COLOURS)], DASHES[turn % len(DASHES)]
                detail = (device.name or "") if device else worker
                lines.append(Line(self.traces[worker, gpu], label, detail, colour, dash, is_muted))
        return sorted(lines, key=lambda line: (line.trace.gpu is None, line.is_muted))

    def lines_of(self, name: str) -> list[Line]:
        return [line for line in self.lines() if name in line.trace.names]

    def measurements(self) -> list[Measurement]:
        """List those that have readings, in the catalogue's order."""
        present = dict.fromkeys(chain.from_iterable(trace.names for trace in self.traces.values()))
        known = [measurement for name, measurement in CATALOGUE.items() if name in present]
        return known + [self.describe(name) for name in present if name not in CATALOGUE]

    def describe(self, name: str) -> Measurement:
        return describe(name, next((log.units[name] for log in self.logs if name in log.units), ""))

    def default_measurement(self) -> str:
        present = [measurement.name for measurement in self.measurements()]
        changing = [name for name in present if name not in _CEILINGS and name not in HOST_NAMES]
        if first := next((name for name in (*_DEFAULTS, *changing) if name in present), None):
            return first
        return "cpu" if any(gpu is None for _, gpu in self.traces) else "sm"

    def checked(self, names: Sequence[str]) -> list[str]:
        """Return `names`, or the default if there are none."""
        return self.known(names) or [self.default_measurement()]

    def known(self, names: Sequence[str]) -> list[str]:
        """Return `names`. One that is nowhere to be had is a ValueError."""
        present = [measurement.name for measurement in self.measurements()]
        for name in names:
            if name not in present and name not in CATALOGUE:
                raise ValueError(
                    f"There is no measurement {name!r}. Choose from: {listed(present or CATALOGUE)}."
                )
        return list(names)


def value_range(measurement: Measurement, lines: Sequence[Line]) -> tuple[float, float, list[float]]:
    """Return an axis from zero, and the ceilings to draw on it. static/panel.js does the same while live."""
    values = [line.trace.column(measurement.name) for line in lines]
    peak = max((float(np.nanmax(v)) for v in values if not np.isnan(v).all()), default=0)
    lowest = min((float(np.nanmin(v)) for v in values if not np.isnan(v).all()), default=0)
    found = {line.trace.latest.get(measurement.limit or "", math.nan) for line in lines}
    # A ceiling far above the readings would flatten them.
    ceilings = sorted(ceiling for ceiling in found if 0 < ceiling <= 5 * peak)
    top = max(peak, *ceilings, 100 if measurement.unit == "%" else 0) or 1
    return min(0, lowest) - 0.02 * top, 1.06 * top, ceilings
