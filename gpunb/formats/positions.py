"""Tells GPUs apart in a log that only gives them one after the other."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpunb.formats.parser import Row, Sink
from gpunb.formats.times import Stamp

_EVIDENCE_ROWS = 256
_MOST_GPUS = 16
_USUAL_COUNTS = (1, 2, 3, 4, 8, 16)
_BLURRED_MS = 25
"""At such a pace, the pause between samples is no longer than the step between GPUs."""
_LONGEST_STEP_MS = 400
"""Between two GPUs of one sample."""
_SLOW_MEASUREMENTS = ("fb", "fb_total", "memory.free", "temp", "fan", "pwr_limit", "power.limit")


class Unplaced(NamedTuple):
    line: int
    when: Stamp | None
    stamp: Stamp | None
    """From the `date` line above its sample."""
    values: dict[str, float]
    name: str | None
    is_first: bool
    """Whether a header or a date stands right above it."""
    is_after_rule: bool
    rows_lost: int


class Positions:
    """Holds the first rows back until they show how many GPUs there are."""

    def __init__(self, sink: Sink, count: int | None) -> None:
        self._sink, self.count = sink, count
        self.held: list[Unplaced] = []
        self._pause_ms: float = _LONGEST_STEP_MS
        self._next = 0
        self._latest: Unplaced | None = None
        self._stamp: Stamp | None = None

    def add(self, row: Unplaced) -> None:
        self.held.append(row)
        if self.count or len(self.held) >= _EVIDENCE_ROWS:
            self.release()

    def release(self) -> None:
        if self.held:
            self.count = self.count or self._count_gpus(self.held)
            for row in self.held:
                self._place(row, self.count)
            self.held = []

    def _place(self, row: Unplaced, count: int) -> None:
        if row.is_first:
            self._next, self._stamp = row.rows_lost, row.stamp
        elif self._latest and _step_ms(self._latest, row) > self._pause_ms:
            # Rows lost in a pause are the earlier sample's, as far as that one lacked any.
            self._next = max(0, row.rows_lost - max(0, count - self._next))
        else:
            self._next += row.rows_lost
        if self._next >= count:
            self._next, self._stamp = self._next % count, None
        device = self._sink.device(self._next)
        device.name, device.vendor_index = device.name or row.name, None
        self._sink.samples.append(Row(row.line, row.when or self._stamp, self._next, row.values))
        self._next, self._latest = self._next + 1, row

    def _count_gpus(self, rows: Sequence[Unplaced]) -> int:
        times = [row.when.ms for row in rows if row.when]
        by_time, by_marks, by_values = (
            self._count_by_time(rows),
            _count_by_marks(rows),
            _count_by_values(rows),
        )
        # Times that were cut to seconds or minutes make many samples look like one.
        is_coarse = bool(times) and not any(ms % 1000 for ms in times)
        is_blurred = by_time == 1 and self._pause_ms < _BLURRED_MS
        if (is_coarse and by_time != 1) or is_blurred:
            is_by_minute = not any(ms % 60_000 for ms in times)
            count = by_values or by_marks or (None if is_by_minute else by_time)
            self._pause_ms = self._pause_ms if count == by_time else math.inf
        else:
            count = by_time or by_marks or by_values
        turns = sum(row.is_first or row.is_after_rule for row in rows)
        is_sure = (
            count in (1, by_values)
            or (count == by_time and not is_coarse)
            or (count == by_marks and (turns > 2 or count in _USUAL_COUNTS))
        )
        advice = "give their number with gpu_count=, and add `index` to the query next time."
        if count is None and len(rows) > 1:
            self._sink.log.note(
                f"Nothing tells GPUs apart, so all rows are taken as one GPU's. If there are several, {advice}",
                True,
            )
        elif count and count > 1:
            doubt = "" if is_sure else f" That is a guess: if it is wrong, {advice}"
            self._sink.log.note(
                f"The log names no GPUs: {count} are told apart by their order in each sample.{doubt}",
                not is_sure,
            )
        return count or 1

    def _count_by_time(self, rows: Sequence[Unplaced]) -> int | None:
        if len(rows) < 2 or not all(row.when for row in rows):
            return None
        steps = sorted(_step_ms(*pair) for pair in pairwise(rows))
        if len(rows) <= _MOST_GPUS and steps[-1] < 30 and not any(row.is_first for row in rows[1:]):
            return len(rows)
        pause_ms = min(_LONGEST_STEP_MS, steps[int(0.95 * len(steps))] / 2)
        starts = [row.is_first or _step_ms(before, row) > pause_ms for before, row in pairwise(rows)]
        count = _usual_size(rows, starts)
        if count is None or count > _MOST_GPUS:
            self._pause_ms = math.inf
            return None
        self._pause_ms = pause_ms
        return count


def _step_ms(before: Unplaced, row: Unplaced) -> float:
    return abs(row.when.ms - before.when.ms) if row.when and before.when else 0


def _usual_size(rows: Sequence[Unplaced], starts: Sequence[bool]) -> int | None:
    """Return the commonest size of the groups that `starts` marks from the second row on."""
    sizes, size = Counter[int](), 1 + rows[0].rows_lost
    for row, is_start in zip(rows[1:], starts, strict=True):
        if is_start:
            sizes[size] += 1
            size = 0
        size += 1 + row.rows_lost
    return max(sizes, key=lambda size: (sizes[size], size), default=None)


def _count_by_marks(rows: Sequence[Unplaced]) -> int | None:
    starts = [row.is_first or row.is_after_rule for row in rows[1:]]
    count = _usual_size(rows, starts) or (len(rows) if rows[0].stamp and len(rows) in _USUAL_COUNTS else None)
    # One rule among many rows is the job's, not the end of a sample.
    is_regular = count and 2 * count * (1 + sum(starts)) > len(rows)
    return count if count and is_regular and count <= _MOST_GPUS else None


def _count_by_values(rows: Sequence[Unplaced]) -> int | None:
    """Find the period of what changes slowly on one GPU, but differs between GPUs."""

    def unlikeness(lag: int) -> float:
        total = 0.0
        for before, row in zip(rows, rows[lag:], strict=False):
            total += before.name != row.name
            for old, new in (
                (before.values.get(name, 0), row.values.get(name, 0)) for name in _SLOW_MEASUREMENTS
            ):
                total += abs(new - old) / (abs(new) + abs(old)) if abs(new - old) > 0 else 0
        return total / (len(rows) - lag)

    by_lag = {lag: unlikeness(lag) for lag in range(1, min(_MOST_GPUS, len(rows) // 3) + 1)}
    if by_lag and (best := min(by_lag.values())) < by_lag[1] / 4:
        return next(lag for lag, value in by_lag.items() if value <= best + (by_lag[1] - best) / 10)
    models = {(row.name, str(row.values.get("fb_total"))) for row in rows}
    return len(rows) if len(models) > 1 and len(rows) <= _MOST_GPUS else None
