"""Gives each row its timestamp and its elapsed time, whatever the log says of time, if anything."""

from datetime import datetime, timedelta, tzinfo
from itertools import pairwise

import numpy as np

from gpunb.formats.blocks import CLOCKS, Block, Floats, Integers, Table
from gpunb.formats.model import ClockKind, Log
from gpunb.formats.times import DAY_MS, HOUR_MS

_UTC, _LOCAL = CLOCKS.index("utc"), CLOCKS.index("local")
# A tool takes up to some tens of milliseconds a GPU, so one sample's rows differ in time.
_SAME_SAMPLE_MS, _SAME_SAMPLE_IN_ANY_ORDER_MS = 500, 50
_CLOCK_CHANGE_SLACK_MS = 300_000
_ZONE_STEP_MS = 900_000


class Timeline:
    """Takes one worker's rows in file order. The result does not depend on where they are split."""

    def __init__(self, log: Log, interval: float | None, zone: tzinfo | None) -> None:
        self._log, self._interval, self._zone = log, interval, zone
        self._open_gpu: Integers = np.empty(0, np.int64)
        self._open_ms: Floats = np.empty(0)
        """The rows of the latest sample, which the next table may continue."""
        self._elapsed_ms: float | None = None
        self._latest: dict[ClockKind, tuple[float, float]] = {}
        """The time as written and the elapsed time of the latest sample on each kind of clock."""
        self._latest_zoned = -np.inf
        self._has_run_backwards = False

    def place(self, table: Table) -> Block:
        ms, clocks = table.ms, table.clocks
        if self._zone and (is_local := clocks == _LOCAL).any():
            ms, clocks = ms.copy(), np.where(is_local, _UTC, clocks)
            ms[is_local] = self._to_utc(ms[is_local], self._zone)
            if self._log.is_exact:
                self._log.info.clock = "utc"
        time = np.where((clocks == _UTC) | (clocks == _LOCAL), ms, np.nan)
        if "elapsed" in table.columns:
            elapsed = table.columns.pop("elapsed")
            if self._log.info.start is None and len(dated := np.flatnonzero(~np.isnan(time))):
                self._log.info.clock = CLOCKS[clocks[dated[0]]]
                self._log.info.start = round(time[dated[0]] - 1000 * elapsed[dated[0]])
        elif self._log.is_exact and self._log.info.start is not None:
            elapsed = (ms - self._log.info.start) / 1000
        else:
            elapsed = self._elapsed(table.lines, ms, clocks, table.gpu) / 1000
        return Block(time, elapsed, table.gpu, table.columns)

    def _elapsed(self, lines: Integers, ms: Floats, clocks: Integers, gpu: Integers) -> Floats:
        starts = self._sample_starts(gpu, ms)
        by_sample = np.empty(len(starts) + 1)
        by_sample[0] = self._elapsed_ms or 0
        edges = (
            [0, *(np.flatnonzero(np.diff(clocks[starts])) + 1).tolist(), len(starts)] if len(starts) else []
        )
        for begin, end in pairwise(edges):
            rows = starts[begin:end]
            by_sample[begin + 1 : end + 1] = self._advance(CLOCKS[clocks[rows[0]]], ms[rows], lines[rows])
            self._elapsed_ms = by_sample[end]
        return np.repeat(by_sample, np.diff(starts, prepend=0, append=len(gpu)))

    def _sample_starts(self, gpu: Integers, ms: Floats) -> Integers:
        """Return the rows that begin a sample: where a GPU comes again, or time has moved on."""
        carried = len(self._open_gpu)
        gpu, ms = np.concatenate((self._open_gpu, gpu)), np.concatenate((self._open_ms, ms))
        order = np.argsort(gpu.astype(np.int16) if gpu.max() < 2**15 else gpu, kind="stable")
        repeats = gpu[order[1:]] == gpu[order[:-1]]
        clashes_with = np.full(len(gpu), -1)
        clashes_with[order[1:][repeats]] = order[:-1][repeats]
        allowed = np.where(np.diff(gpu) > 0, _SAME_SAMPLE_MS, _SAME_SAMPLE_IN_ANY_ORDER_MS)
        jumps = np.flatnonzero(np.abs(np.diff(ms)) > allowed)
        clashes_with[jumps + 1] = jumps
        starts = _chain(
            np.maximum.accumulate(clashes_with), guess=np.flatnonzero(np.diff(gpu, prepend=gpu[0]) <= 0)
        )
        self._open_gpu, self._open_ms = gpu[starts[-1] :].copy(), ms[starts[-1] :].copy()
        return starts[bool(carried) :] - carried

    def _advance(self, clock: ClockKind, ms: Floats, lines: Integers) -> Floats:
        """Return the elapsed milliseconds of successive samples on one kind of clock."""
        info, step = self._log.info, round((self._interval or 1) * 1000, 3)
        if self._elapsed_ms is None or CLOCKS.index(clock) < CLOCKS.index(info.clock):
            info.clock, info.start = clock, None
        first = 0 if self._elapsed_ms is None else self._elapsed_ms + step
        if clock == "counted":
            self._note_counting(is_only_sample=self._elapsed_ms is None and len(ms) == 1)
            return first + step * np.arange(len(ms), dtype=np.float64)
        previous_ms, previous_elapsed = self._latest.get(clock, (ms[0], first))
        steps = self._mended(clock, np.diff(ms, prepend=previous_ms), ms, lines)
        elapsed: Floats = previous_elapsed + np.cumsum(steps)
        self._latest[clock] = ms[-1], elapsed[-1]
        if info.start is None and clock == info.clock:
            info.start = float(ms[0] - elapsed[0])
        if "utc" in self._latest and "local" in self._latest:
            self._log.note("Some times have no zone and are taken as UTC. Give their zone with tz=.")
        return elapsed

    def _note_counting(self, is_only_sample: bool) -> None:
        self._log.info.interval = self._interval or 1
        if self._interval is None and not is_only_sample:
            self._log.info.interval_assumed = True
            self._log.note("Samples without a time are assumed to be 1 s apart. If not, give interval=.")

    def _mended(self, clock: ClockKind, steps: Floats, ms: Floats, lines: Integers) -> Floats:
        if clock == "hourly":
            self._log.note("The times hold only minutes and seconds, so a pause of over an hour is not seen.")
            steps += HOUR_MS * (steps < -60_000)
        elif clock != "utc":
            at_night = ms % DAY_MS < 4 * HOUR_MS
            set_back = at_night & (steps >= -HOUR_MS) & (steps < _CLOCK_CHANGE_SLACK_MS - HOUR_MS)
            for line in lines[set_back][:10]:
                self._log.note(
                    f"At line {line:,} the clock goes back an hour, taken as the end of summer time."
                )
            steps += set_back * HOUR_MS
        if clock == "daily":
            steps += DAY_MS * ((steps < -HOUR_MS).astype(int) - (steps > DAY_MS - 60_000))
        if not self._has_run_backwards and (steps < 0).any():
            self._has_run_backwards = True
            self._log.note(
                f"Time runs backwards at line {lines[steps < 0][0]:,}, as when two programs write one file. "
                "The rows are sorted by time."
            )
        return steps

    def _to_utc(self, ms: Floats, zone: tzinfo) -> Floats:
        steps, places = np.unique(ms // _ZONE_STEP_MS, return_inverse=True)
        offsets = np.array([offsets_at(step * _ZONE_STEP_MS, zone) for step in steps.tolist()])[places]
        utc: Floats = ms - offsets[:, 0]
        # An hour that comes twice is its second turn once time would otherwise run backwards.
        for row in np.flatnonzero(offsets[:, 0] > offsets[:, 1]):
            if utc[row] < (utc[row - 1] if row else self._latest_zoned) - _SAME_SAMPLE_MS:
                utc[row] = ms[row] - offsets[row, 1]
        self._latest_zoned = utc[-1]
        return utc


def _chain(latest_clash: Integers, guess: Integers) -> Integers:
    """Start a sample at each row that clashes with one of the sample before. `guess` is usually that already."""
    is_unbroken = latest_clash[np.append(guess[1:], len(latest_clash)) - 1] < guess
    if is_unbroken.all() and (latest_clash[guess[1:]] >= guess[:-1]).all():
        return guess
    following = np.searchsorted(latest_clash, np.arange(len(latest_clash))).tolist()
    starts = [0]
    while (row := following[starts[-1]]) < len(following):
        starts.append(row)
    return np.array(starts)


def offsets_at(wall_ms: float, zone: tzinfo) -> list[float]:
    """Return the zone's offset in milliseconds at a time on the wall clock, for its first and second turn."""
    wall = datetime(1970, 1, 1) + timedelta(milliseconds=wall_ms)
    offsets = (wall.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    return [offset / timedelta(milliseconds=1) for offset in offsets]
