"""The spans and marks that a chart shows: of many, the longest and the latest."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from gpunb.formats.model import Span
from gpunb.views.chart import Chart

MOST_SPANS = 150


class Shown(NamedTuple):
    name: str
    start: float
    end: float | None
    """None while it lasts. A mark ends where it starts."""
    depth: int
    worker: str


_Spanning = TypeVar("_Spanning", Span, Shown)


def longest(spans: Iterable[_Spanning]) -> list[_Spanning]:
    return heapq.nlargest(
        MOST_SPANS, spans, key=lambda span: math.inf if span.end is None else span.end - span.start
    )


def spans_and_marks(chart: Chart) -> tuple[list[Shown], list[Shown]]:
    spans: dict[object, Shown] = {}
    marks = []
    # Every rank has the same spans, so the first that has any speaks for all.
    logs = [] if chart.is_comparison else [log for log in chart.logs if log.spans or log.marks]
    first_rank = min((log.info.rank or 0 for log in logs), default=0)
    for log in (log for log in logs if (log.info.rank or 0) == first_rank):
        origin, worker = (log.info.start or 0) - 1000 * chart.shifts.get(log, 0), log.info.worker
        for span in longest(
            span for span in log.spans.values() if not span.rank or span.rank == log.info.rank
        ):
            end = None if span.end is None else (span.end - origin) / 1000
            spans[log.info.id, span.id] = Shown(
                span.name[:100], (span.start - origin) / 1000, end, span.depth, worker
            )
        times = ((mark.name[:100], (mark.time - origin) / 1000) for mark in log.marks[-MOST_SPANS:])
        marks += [Shown(name, time, time, 0, worker) for name, time in times]
    return sorted(longest(spans.values()), key=lambda span: span.start), marks[-MOST_SPANS:]
