"""A run's spans, marks and lines, as DataFrames on the run's elapsed time."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from gpunb.formats.gpulog_reader import stretches_in
from gpunb.formats.loading import Part
from gpunb.formats.model import Log, Span

SPAN_TYPES = {"start": "float64", "end": "float64", "depth": "int64", "rank": "Int64"}
_STRETCH_COLUMNS = ["worker", "start", "end", "line", "source", "function", "waits", "loads"]


def elapsed_at(log: Log, shifts: Mapping[Log, float], ms: float) -> float:
    return round((ms - (log.info.start or 0)) / 1000 + shifts[log], 6)


def spans_in(logs: Sequence[Log]) -> Iterator[tuple[Log, Span]]:
    """Yield each span once. One that is open when a log rotates stands in both parts."""
    yield from {
        (log.info.worker, log.info.id, key): (log, span) for log in logs for key, span in log.spans.items()
    }.values()


def span_frame(logs: Sequence[Log], shifts: Mapping[Log, float], ends: Mapping[str, float]) -> pd.DataFrame:
    """A span that was still open lasts until its worker's last sample, in `ends`."""
    rows = []
    for log, span in spans_in(logs):
        start = elapsed_at(log, shifts, span.start)
        end = (
            max(start, ends.get(log.info.worker, 0))
            if span.end is None
            else elapsed_at(log, shifts, span.end)
        )
        rows.append(
            (span.name, start, end, span.depth, log.info.worker, span.rank, log.peaks.get(span.id, {}), log)
        )
    frame = pd.DataFrame(rows, columns=["name", "start", "end", "depth", "worker", "rank", "peaks", "log"])
    return frame.astype(SPAN_TYPES).sort_values(["start", "depth"], kind="stable", ignore_index=True)


def mark_frame(logs: Sequence[Log], shifts: Mapping[Log, float]) -> pd.DataFrame:
    rows = [
        (mark.name, elapsed_at(log, shifts, mark.time), log.info.worker, mark.rank)
        for log in logs
        for mark in log.marks
    ]
    frame = pd.DataFrame(rows, columns=["name", "elapsed", "worker", "rank"])
    return frame.astype({"elapsed": "float64", "rank": "Int64"}).sort_values(
        "elapsed", kind="stable", ignore_index=True
    )


def stretch_frame(parts: Sequence[Part], shifts: Mapping[Log, float]) -> pd.DataFrame:
    """Return a row for each stretch of time that one line ran without a break."""
    rows: list[list[object]] = []
    previous: tuple[object, float] = (None, 0)
    for part in parts:
        log = part.log
        for record in (
            entry for entry in part.processes if isinstance(entry, str) and entry.startswith("#lines")
        ):
            for line, start_ms, end_ms in stretches_in(record):
                if code := log.code.get(line):
                    end = elapsed_at(log, shifts, end_ms)
                    if previous[0] == (log.info.id, line) and abs(start_ms - previous[1]) < 5:
                        rows[-1][2] = end
                    else:
                        about = [code.line, code.source, code.function, code.waits, code.loads]
                        rows.append([log.info.worker, elapsed_at(log, shifts, start_ms), end, *about])
                    previous = (log.info.id, line), end_ms
    types = {"start": "float64", "end": "float64", "line": "int64", "waits": "bool", "loads": "bool"}
    return pd.DataFrame(rows, columns=_STRETCH_COLUMNS).astype(types)
