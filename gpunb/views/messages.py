"""A chart's changes as numbered messages, which static/store.js puts together again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpunb.formats.origins import is_dated
from gpunb.measurements import HOST_NAMES, THROTTLE_REASONS
from gpunb.views.chart import Chart
from gpunb.views.trace import Trace

Message = dict[str, Any]

_MOST_WARNINGS = 5


def _id_of(trace: Trace) -> str:
    return f"{trace.worker}/{'host' if trace.gpu is None else trace.gpu}"


def spec_of(chart: Chart, names: Sequence[str]) -> Message:
    """Describe all but the points. `names` are the measurements to show until the viewer chooses."""
    panels = list(names) or [chart.default_measurement()]
    measurements = dict.fromkeys([*chart.measurements(), *map(chart.describe, panels)])
    return {
        "name": chart.name,
        "status": chart.status,
        "is_simulated": chart.is_simulated,
        "assumption": chart.assumption,
        "warnings": chart.warnings[:_MOST_WARNINGS],
        "origin": chart.origin_ms,
        "is_zoned": any(log.info.clock == "utc" for log in chart.logs if is_dated(log)),
        "panels": panels,
        "measurements": [
            {
                **m._asdict(),
                "is_host": m.name in HOST_NAMES,
                "bits": THROTTLE_REASONS if m.unit == "bits" else None,
            }
            for m in measurements
        ],
        "lines": [{**line._asdict(), "trace": None, "id": _id_of(line.trace)} for line in chart.lines()],
    }


class Messenger:
    def __init__(self) -> None:
        self._number = 0
        self._spec: Message | None = None
        self._sent: dict[Trace, tuple[int, int]] = {}
        """How many rewrites and points of each trace the browser has."""

    def next_message(self, chart: Chart, spec: Message, is_whole: bool) -> tuple[Message, bytes] | None:
        """Return what has changed since the last call, if anything has."""
        if is_whole := is_whole or not self._sent.keys() <= set(chart.traces.values()):
            self._spec, self._sent = None, {}
        traces, pieces = [], []
        for trace in chart.traces.values():
            rewrites, count = self._sent.get(trace, (-1, 0))
            replaces = rewrites != trace.rewrites
            points = trace.points if replaces else trace.points[:, count:]
            if points.size:
                self._sent[trace] = trace.rewrites, trace.points.shape[1]
                traces.append(
                    {
                        "id": _id_of(trace),
                        "names": trace.names[:],
                        "count": points.shape[1],
                        "replaces": replaces,
                    }
                )
                pieces += [points.ravel(), np.array(list(trace.latest.values()))]
        if not traces and spec == self._spec:
            return None
        self._number += 1
        message = {"kind": "points", "number": self._number, "is_whole": is_whole, "traces": traces}
        if spec != self._spec:
            message["spec"] = self._spec = spec
        with np.errstate(over="ignore"):
            return message, np.concatenate([*pieces, []]).astype("<f4").tobytes()
