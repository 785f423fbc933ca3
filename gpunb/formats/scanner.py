"""Hands one worker's lines to the parsers of their formats."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gpunb.errors import LogError
from gpunb.formats.blocks import Bulk, Lines, Table
from gpunb.formats.known import FORMATS
from gpunb.formats.parser import Context, Parser, Sink
from gpunb.formats.times import Stamp

_FIRST_WINDOW, _BULK_LINES = 32, 128
# The last lines always go one by one, so that a parser knows the latest rows when the file ends.
_TAIL_LINES = 16
_DECORATION = " \t=#*-[],;\"'"
_SEPARATORS = ' \t,;"\N{REPLACEMENT CHARACTER}'
_LABELLED_DATE = re.compile(
    r"(?i:date|time|timestamp)\s?[:=]\s*(.*\d{4}.*)"
    r"|[\w :]{1,30}? ((?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [\w :+-]{18,40} \d{4})"
)
_CLOCK_READING = re.compile(r"\d:\d\d|\d[-/.年]\s*\w+[-/.月]\s*\d|^1[3-9]\d{8}(?:\.\d+|\d{3})?$")
# tqdm leaves the cursor behind its bar, so that a row written to the same file lands there.
_PROGRESS_BAR = re.compile(r".{0,500}?\[[\d:]+[<,][^\]]{0,300}(?:it/s|s/it|/s)[^\]]{0,300}\](?=.*\d)")


class Scanner:
    def __init__(self, context: Context, divert: Callable[[int, str], bool] | None = None) -> None:
        """`divert` gets each line that no parser takes, and returns True if it is another worker's."""
        self.context, self._divert = context, divert
        self.parsers: list[Parser] = []
        self.sample_tables: defaultdict[Sink, list[Table]] = defaultdict(list)
        self.host_tables: defaultdict[Sink, list[Table]] = defaultdict(list)
        self.strays: list[str] = []
        """The first lines that nobody took, for the message if the format stays unknown."""
        self._window = _FIRST_WINDOW
        self._day_ms: int | None = None

    def feed(self, lines: Lines) -> None:
        position, body = 0, len(lines) - (0 if lines.is_far_from_the_end else _TAIL_LINES)
        while position < body:
            window = lines[position : min(body, position + self._window)]
            done = self._feed_window(window)
            self._window = min(1 << 20, self._window * 8) if done == len(window) else _FIRST_WINDOW
            position += done
        for number, line in lines[position:].numbered():
            self._take(number, line)

    def _feed_window(self, lines: Lines) -> int:
        """Read lines until the layout changes, and return how many."""
        parser = self.parsers[0] if self.parsers and len(lines) >= _BULK_LINES else None
        may_bulk = parser and (parser.has_own_times() or self.context.stamp is None)
        bulk = parser.take_many(lines) if parser and may_bulk else None
        if parser is None or bulk is None:
            for number, line in lines.numbered():
                self._take(number, line)
            return len(lines)
        sink, layout, done = parser.sink, self.context.layout_changes, len(lines)
        others = np.flatnonzero(~bulk.handled)
        for place, (number, line) in zip(others.tolist(), lines[others].numbered(), strict=True):
            self._take(number, line)
            if self.context.layout_changes != layout:
                done = place + 1
                break
        self._keep(sink, bulk, int(lines.numbers[done - 1]))
        return done

    def _keep(self, sink: Sink, bulk: Bulk, last_line: int) -> None:
        for table, tables in ((bulk.samples, self.sample_tables), (bulk.host, self.host_tables)):
            if table and (count := int(np.searchsorted(table.lines, last_line, side="right"))):
                tables[sink].append(table.rows(slice(count)))
        if bulk.records:
            sink.processes += bulk.records[bulk.records.numbers <= last_line].texts()

    def _take(self, number: int, line: str) -> None:
        self.context.line_number = number
        if self._offer(line) or not line.strip(_SEPARATORS):
            return
        if self._divert and self._divert(number, line):
            return
        if (bar := _PROGRESS_BAR.match(line)) and self._offer(line := line[bar.end() :]):
            return
        may_hold_time = ":" in line or len(line.strip()) < 40
        if may_hold_time and (self._take_time(line) or self._take_prefixed(line)):
            return
        if any(parser.resembles_row(line) for parser in self.parsers):
            self.context.drop()
        elif len(self.strays) < 20:
            self.strays.append(line[:300])

    def _offer(self, line: str) -> bool:
        for parser in self.parsers:
            if self._offer_to(parser, line):
                return True
        for kind in FORMATS:
            if not any(type(parser) is kind for parser in self.parsers) and kind.recognises(
                line, self.context
            ):
                self.parsers.append(kind(self.context))
                return self._offer_to(self.parsers[-1], line)
        return False

    def _offer_to(self, parser: Parser, line: str) -> bool:
        try:
            is_taken = parser.take(line)
        except LogError:
            raise
        except ValueError:
            return False
        if is_taken and parser is not self.parsers[0] and parser.sink.is_confirmed:
            self.parsers.sort(key=lambda other: other is not parser)
            self.context.layout_changes += 1
        return is_taken

    def _take_time(self, line: str) -> bool:
        """Read a line that is only a date or a time, as `date` prints between samples."""
        text, calendar = line.strip(_DECORATION), self.context.calendar
        if dated := _LABELLED_DATE.fullmatch(text):
            text = dated[1] or dated[2]
        # A job prints durations and numbers too, so only what no job would print counts.
        if not _CLOCK_READING.search(text):
            return False
        with self._guess_set_aside():
            day_ms = calendar.parse_day(text)
            stamp = calendar.parse(text) if day_ms is None else None
        if day_ms is not None:
            self._day_ms = day_ms
        elif stamp is None or stamp.kind == "hourly":
            return False
        elif stamp.kind == "daily" and self._day_ms is not None:  # cmd.exe prints them on two lines.
            self._set_stamp(Stamp(self._day_ms + stamp.ms, "local"))
            self._day_ms = None
        elif stamp.kind != "daily" or re.match(r"\d\d:\d\d(?::|\s*[ap])", text, re.IGNORECASE):
            self._set_stamp(stamp)
        # A row that is cut inside its time looks the same, but the file ends there.
        return not (self.context.is_cut and any(parser.has_own_times() for parser in self.parsers))

    def _take_prefixed(self, line: str) -> bool:
        """Read a line that a wrapper such as `ts` has put the time in front of."""
        context = self.context
        with self._guess_set_aside():
            split = context.calendar.split(line)
        if not split:
            return False
        earlier = context.stamp, context.stamp_line
        self._set_stamp(split[0])
        context.stamp_is_prefix = True
        is_taken = self._offer(re.sub(r"^(?:\s?[,;|]|\s)", "", split[1]))
        context.stamp_is_prefix = False
        if not is_taken:  # It is the job's own log line, whose time says nothing of the samples.
            context.stamp, context.stamp_line = earlier
        return is_taken

    @contextmanager
    def _guess_set_aside(self) -> Iterator[None]:
        calendar = self.context.calendar
        earlier = calendar.guess
        yield
        self.context.stamp_guess, calendar.guess = self.context.stamp_guess or calendar.guess, earlier

    def _set_stamp(self, stamp: Stamp) -> None:
        self.context.stamp, self.context.stamp_line = stamp, self.context.line_number
        if not (self.parsers and self.parsers[0].has_own_times()):
            self.context.layout_changes += 1

    def adopt_header(self, donors: Sequence[Parser], lines: Lines) -> None:
        """Take another rank's header, or the batch script's, if one of the first of `lines` is a row under it."""
        for donor in donors if not any(parser.sink.is_confirmed for parser in self.parsers) else ():
            trial = Scanner(Context(options=self.context.options))
            for line in donor.header():
                trial._take(0, line)
            if trial.parsers and any(
                trial._offer_to(trial.parsers[0], line) for _, line in lines[:50].numbered()
            ):
                for line in donor.header():
                    self._take(0, line)
                return

    def finish(self) -> None:
        for parser in self.parsers:
            parser.finish()
