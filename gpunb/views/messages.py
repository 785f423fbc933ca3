"""A chart's changes as numbered messages, which static/store.js puts together again."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpunb.analysis.tally import Floats
from gpunb.formats.origins import is_dated
from gpunb.measurements import HOST_NAMES, THROTTLE_REASONS, Measurement
from gpunb.views.chart import CROWD, HEAT, Chart
from gpunb.views.span_picks import spans_and_marks
from gpunb.views.trace import Trace

Message = dict[str, Any]

_MOST_WARNINGS = 5
_MOST_HEAT_CELLS = 550_000
_HEAT_SECONDS = 5


def _id_of(trace: Trace) -> str:
    return f"{trace.worker}/{'host' if trace.gpu is None else trace.gpu}"


@functools.lru_cache(1024)
def _described(measurement: Measurement) -> Message:
    bits = THROTTLE_REASONS if measurement.unit == "bits" else None
    return {**measurement._asdict(), "is_host": measurement.name in HOST_NAMES, "bits": bits}


def spec_of(chart: Chart, names: Sequence[str]) -> Message:
    """Describe all but the points. `names` are the measurements to show until the viewer chooses."""
    spans, marks = spans_and_marks(chart)
    panels = list(names) or [chart.default_measurement()]
    measurements = dict.fromkeys([*chart.measurements(), *map(chart.describe, panels)])
    return {
        "name": chart.name,
        "status": chart.status,
        "is_simulated": chart.is_simulated,
        "interval": max((log.info.interval or 0 for log in chart.logs), default=0),
        "assumption": chart.assumption,
        "warnings": chart.warnings[:_MOST_WARNINGS],
        "origin": chart.origin_ms,
        "is_zoned": any(log.info.clock == "utc" for log in chart.logs if is_dated(log)),
        "panels": panels,
        "measurements": [_described(measurement) for measurement in measurements],
        "lines": [[_id_of(line.trace), line.trace.worker, *line[1:]] for line in chart.lines()],
        "spans": spans,
        "marks": marks,
        "heat": HEAT,
        "crowd": CROWD,
        "has_workers": not chart.is_comparison,
    }


def _packed(rows: Floats) -> bytes:
    """Put rows into a byte a value, behind each row's lowest and highest. A constant row needs no more."""
    with np.errstate(invalid="ignore"):
        low, high = np.fmin.reduce(rows, axis=1, keepdims=True), np.fmax.reduce(rows, axis=1, keepdims=True)
        levels = np.where(np.isnan(rows), 255, np.nan_to_num(np.round(254 * (rows - low) / (high - low))))
    varies = np.asarray(levels.any(axis=1))
    return (
        bytes(np.hstack((low, high, varies[:, None])).astype("<f4").data)
        + levels[varies].astype(np.uint8).tobytes()
    )


class Messenger:
    def __init__(self) -> None:
        self._number = 0
        self._spec: Message | None = None
        self._sent: dict[Trace, tuple[int, int]] = {}
        """How many rewrites and points of each trace the browser has."""
        self._heat_at = 0.0

    def next_message(self, chart: Chart, spec: Message, is_whole: bool) -> tuple[Message, bytes] | None:
        """Return what has changed since the last call, if anything has."""
        if is_whole := is_whole or not self._sent.keys() <= set(chart.traces.values()):
            self._spec, self._sent = None, {}
        is_crowded = len(chart.traces) > CROWD
        name_lists: dict[tuple[str, ...], int] = {}
        traces, pieces = [], []

        def add(
            key: str, names: Sequence[str], points: Floats, latest: Sequence[float], replaces: bool
        ) -> None:
            is_packed = is_crowded and replaces
            listed = name_lists.setdefault(tuple(names), len(name_lists))
            traces.append([key, listed, points.shape[1], replaces, is_packed])
            with np.errstate(over="ignore"):
                pieces.append(np.array([*latest, *points[0]], "<f4").tobytes())
                pieces.append(_packed(points[1:]) if is_packed else points[1:].astype("<f4").tobytes())

        for trace in chart.traces.values():
            rewrites, count = self._sent.get(trace, (-1, 0))
            replaces = rewrites != trace.rewrites
            if (points := trace.points if replaces else trace.points[:, count:]).size:
                self._sent[trace] = trace.rewrites, trace.points.shape[1]
                add(_id_of(trace), trace.names, points, list(trace.latest.values()), replaces)
        if not traces and spec == self._spec:
            return None
        self._number += 1
        message: Message = {"kind": "points", "number": self._number, "is_whole": is_whole, "traces": traces}
        if is_crowded and (is_whole or time.monotonic() - self._heat_at > _HEAT_SECONDS):
            self._heat_at = time.monotonic()
            grid = chart.grid(
                max(16, _MOST_HEAT_CELLS // sum(len(trace.names) + 4 for trace in chart.traces.values()))
            )
            middles = (grid.first + np.arange(grid.size) + 0.5) * grid.seconds
            message["bucket_seconds"] = grid.seconds
            for trace in (trace for trace in chart.traces.values() if trace.names):
                means = np.vstack((middles, trace.means().on_grid(trace.names, grid)))
                add(f"mean {_id_of(trace)}", trace.names, means, list(trace.latest.values()), replaces=True)
        if spec != self._spec:
            message["spec"] = self._spec = spec
        return {**message, "names": list(name_lists)}, b"".join(pieces)
