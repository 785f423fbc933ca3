"""Reads one file of any known format, whole or as it grows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpunb.errors import LogError
from gpunb.formats import limits
from gpunb.formats.blocks import Block, Lines, Table, in_file_order, table_of
from gpunb.formats.files import LogFile
from gpunb.formats.known import why_unknown
from gpunb.formats.model import Log
from gpunb.formats.parser import Context, Options, Parser, Row, Sighting, Sink
from gpunb.formats.scanner import Scanner
from gpunb.formats.text_source import TextSource, too_long
from gpunb.formats.timeline import Timeline
from gpunb.formats.times import Calendar
from gpunb.text import counted, printable, reason_of

# srun -l, Open MPI's --tag-output, MPICH's -l and torchrun's --tee.
_RANK_PREFIX = re.compile(
    r" *(\d{1,6}):(?: |$)|\[[^\],]{1,80},(\d{1,6})\] ?<std(?:out|err)>: ?|\[(\d{1,6})\] |\[[a-z]{1,12}(\d{1,6})\]: ?",
    re.ASCII,
)


class Batch(NamedTuple):
    log: Log
    samples: Block | None
    host: Block | None
    processes: list[Sighting | str]


class Reader:
    def __init__(self, file: LogFile, options: Options, follow: bool = False) -> None:
        origin, worker, head = file
        self.source = TextSource(origin, follow and not head, head)
        self.calendar = Calendar(options.dayfirst)
        self._worker, self._options = worker, options
        self._label = printable(str(origin) if isinstance(origin, Path) else worker)
        self._main = Scanner(Context(worker, self.calendar, options), self._divert)
        self._ranks: dict[int, Scanner] = {}
        self._diverted: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        self._timelines: dict[tuple[Sink, bool], Timeline] = {}
        self._sample_counts: Counter[Sink] = Counter()
        self._line_count = self._searched_lines = self._searched_bytes = 0

    @property
    def _scanners(self) -> list[Scanner]:
        return [self._main, *(self._ranks[rank] for rank in sorted(self._ranks))]

    @property
    def logs(self) -> list[Log]:
        sinks = (sink for scanner in self._scanners for sink in scanner.context.sinks)
        logs = [sink.log for sink in sinks if sink.is_confirmed]
        # A header that a batch script printed for its ranks is no worker.
        has_ranks = any(scanner.parsers for scanner in self._ranks.values())
        return [
            log for log in logs if log.devices or log.info.worker != self._worker or not has_ranks
        ] or logs

    @property
    def is_known(self) -> bool:
        return bool(self.logs)

    @property
    def _parsers(self) -> list[Parser]:
        return [parser for scanner in self._scanners for parser in scanner.parsers]

    def previews(self) -> Iterator[Batch]:
        """Yield guesses at the first rows of a log that names no GPUs, each under a log of its own."""
        for sink in filter(None, (parser.preview() for parser in self._parsers)):
            _complete(sink, table := table_of(sink.samples))
            yield Batch(
                sink.log,
                Timeline(sink.log, self._options.interval, self._options.zone).place(table),
                None,
                [],
            )

    def pause(self) -> Iterator[Batch]:
        for parser in self._parsers:
            parser.pause()
        yield from self._collect()

    def poll(self, is_final: bool = False) -> Iterator[Batch]:
        """Yield what is new. Only a final poll reads a last line that lacks its line break."""
        try:
            for lines in self._pieces():
                self._feed(lines)
                yield from self._collect()
            if is_final:
                rest, is_cut = self.source.rest()
                self._feed(self._indexed(rest), is_cut)
                for scanner in self._scanners:
                    scanner.finish()
                yield from self._collect()
                if not self.is_known:
                    raise self._unknown()
        except (LogError, OSError) as error:
            remedy = ". Check the path and its permissions" if isinstance(error, OSError) else ""
            raise self.refusal(reason_of(error) + remedy) from None

    def check_format(self) -> None:
        """Refuse a growing file that is plainly no log. Any other may yet get its header."""
        if self.source.decoder.looks_binary and not self.is_known:
            raise self.refusal(str(self._unknown()))

    def refusal(self, cause: str) -> LogError:
        return LogError(f"Cannot read {self._label}: {cause}.")

    def check_dates(self) -> None:
        if self.calendar.guess and self.calendar.dayfirst is None:
            raise self.refusal(
                f"its date {self.calendar.guess} may have the day or the month first. "
                "Say which with dayfirst=True or dayfirst=False"
            )

    def damage(self) -> list[str]:
        """Say what was left out of the file."""
        found = [self.source.decoder.damage] if self.source.decoder.damage else []
        if dropped := [line for scanner in self._scanners for line in scanner.context.dropped]:
            found.append(f"Dropped {counted(len(dropped), 'damaged row')}, the first at line {min(dropped)}.")
        if not self.is_known and any(scanner.strays for scanner in self._scanners):
            found.append(f"Nothing can be read from {self._label} so far: {self._unknown()}.")
        for scanner in self._scanners:
            for sink in scanner.context.sinks:
                if sink.log.is_skipped:
                    rows = counted(self._sample_counts[sink], "row")
                    found.append(
                        f"Left out {rows} of {sink.title}, since another tool wrote most of the file."
                    )
        return found

    def _pieces(self) -> Iterator[Lines]:
        """Index each piece. From the second on, a thread does that while the one before is parsed."""
        pieces = map(self._indexed, self.source.pieces())
        if (lines := next(pieces, None)) is not None and self.source.offset < self.source.size:
            with ThreadPoolExecutor(1) as pool:
                while lines is not None:
                    following = pool.submit(next, pieces, None)
                    yield lines
                    lines = following.result()
        elif lines is not None:
            yield lines
            yield from pieces

    def _indexed(self, piece: bytes) -> Lines:
        lines = Lines.split(piece, self._line_count + 1)
        # Counting from the last line with text on is quicker than counting them all.
        known, rest = (int(lines.numbers[-1]), lines.ends[-1] + 1) if len(lines) else (self._line_count, 0)
        self._line_count = known + piece.count(b"\n", rest)
        if len(lines) and (lines.ends - lines.starts).max() > limits.LINE_BYTES:
            raise too_long()
        lines.is_far_from_the_end = self.source.size - self.source.offset > 1 << 16
        if len(lines) > 1000 and b", " in piece[-200:]:
            lines.places_of(",")
        return lines

    def _feed(self, lines: Lines, is_cut: bool = False) -> None:
        while len(lines):
            part = lines if self.is_known else lines[: limits.PREAMBLE_LINES // 10]
            self._scan(part, is_cut)
            self._searched_lines += len(part)
            self._give_up_if_unknown()
            lines = lines[len(part) :]
        self._searched_bytes += len(lines.data)
        self._give_up_if_unknown()

    def _give_up_if_unknown(self) -> None:
        is_far = self._searched_lines > limits.PREAMBLE_LINES or self._searched_bytes > limits.PREAMBLE_BYTES
        if is_far and not self.is_known:
            raise self._unknown()

    def _scan(self, lines: Lines, is_cut: bool) -> None:
        self._main.context.is_cut = is_cut
        self._main.feed(lines)
        for rank, numbered in self._diverted.items():
            if rank not in self._ranks:
                worker = f"{self._worker}:{rank}"
                self._ranks[rank] = Scanner(Context(worker, self.calendar, self._options))
            self._ranks[rank].context.is_cut = is_cut
            lines = Lines.join(numbered)
            self._ranks[rank].adopt_header([parser for parser in self._parsers if parser.header()][:3], lines)
            self._ranks[rank].feed(lines)
        self._diverted.clear()

    def _divert(self, number: int, line: str) -> bool:
        if match := _RANK_PREFIX.match(line):
            self._diverted[int(match[match.lastindex or 0])].append((number, line[match.end() :]))
        return match is not None

    def _collect(self) -> Iterator[Batch]:
        for scanner in self._scanners:
            batches = []
            for sink in scanner.context.sinks:
                samples = self._block(sink, sink.samples, scanner.sample_tables.pop(sink, []), is_host=False)
                host = self._block(sink, sink.host, scanner.host_tables.pop(sink, []), is_host=True)
                if samples or host or sink.processes:
                    self._sample_counts[sink] += len(samples.gpu) if samples else 0
                    batches.append(Batch(sink.log, samples, host, sink.processes))
                    sink.processes = []
            if batches:
                self._skip_minor_formats(scanner.context.sinks)
            yield from batches

    def _block(self, sink: Sink, rows: list[Row], tables: list[Table], is_host: bool) -> Block | None:
        if rows:
            tables.append(table_of(rows))
            rows.clear()
        if not tables:
            return None
        table = in_file_order(tables)
        if not is_host:
            _complete(sink, table)
        if (sink, is_host) not in self._timelines:
            self._timelines[sink, is_host] = Timeline(sink.log, self._options.interval, self._options.zone)
        return self._timelines[sink, is_host].place(table)

    def _skip_minor_formats(self, sinks: Sequence[Sink]) -> None:
        by_format: Counter[str] = Counter()
        for sink in sinks:
            by_format[sink.title] += self._sample_counts[sink]
        for sink in sinks:
            sink.log.is_skipped = (
                self._sample_counts[sink] > 0 and sink.title != by_format.most_common(1)[0][0]
            )

    def _unknown(self) -> LogError:
        strays = [line for scanner in self._scanners for line in scanner.strays]
        if self.source.decoder.looks_binary:
            return LogError("it is a binary file, not a GPU log. Check the path")
        return LogError(why_unknown(strays, self._options.columns, is_empty=not self._searched_lines))


def _complete(sink: Sink, table: Table) -> None:
    """Add the devices and the measurements that a table implies."""
    is_dense = len(table.gpu) > 100 and table.gpu.max() < 4096
    for gpu in (
        set((np.flatnonzero(np.bincount(table.gpu)) if is_dense else table.gpu).tolist())
        - sink.log.devices.keys()
    ):
        sink.device(gpu)
    columns = table.columns
    if sink.derive:
        sink.derive(columns)
    if not sink.log.is_exact and "fb" in columns and "fb_total" in columns:
        fullness = 100 * columns["fb"] / np.where(columns["fb_total"] > 0, columns["fb_total"], np.nan)
        columns["fb_pct"] = np.where(np.isnan(fullness), columns.get("fb_pct", fullness), fullness)
