"""Keeps a chart up to date with logs that grow, reading each byte once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from gpunb.errors import LogError
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import overall_status, status_of
from gpunb.formats.merging import Merger, inventory_of
from gpunb.formats.model import Log, Status
from gpunb.formats.origins import offsets, origin_ms
from gpunb.formats.parser import Options
from gpunb.formats.reader import Batch, Reader
from gpunb.views.chart import Chart
from gpunb.views.span_picks import MOST_SPANS, longest


class Feed:
    def __init__(self, list_files: Callable[[], Sequence[LogFile]], options: Options) -> None:
        self._list_files, self._options = list_files, options
        self._readers: dict[Path | bytes, Reader] = {}
        self._refusals: dict[Path | bytes, LogError] = {}
        self._shifts: dict[Log, float] = {}
        self._merger = Merger()
        self._previews: dict[Reader, list[Log]] = {}
        self.chart = Chart()
        self.is_open_ended = False
        """Whether more files may appear, even after all that are there have ended."""

    @property
    def has_ended(self) -> bool:
        """Whether the logs have all said that they ended, which another tool's log never does."""
        return bool(self.chart.logs) and self.chart.status not in ("recording", "unknown")

    def poll(self) -> None:
        files = []
        with suppress(LogError, OSError):  # They may be in the middle of being renamed.
            files = list(self._list_files())
        heads = {file.head for file in files}
        # In a directory, a new attempt takes the place of the one that is shown.
        is_replaced = (
            any(heads)
            and self._readers
            and all(isinstance(key, bytes) and key not in heads for key in self._readers)
        )
        if is_replaced and self.has_ended:
            self.close()
            self._readers, self.chart, self._merger = {}, Chart(), Merger()
        for file in files:
            if (key := file.head or file.origin) not in self._readers:
                # An empty file may yet turn out to be one of gpunb's own.
                if isinstance(file.origin, Path) and not _size_of(file.origin):
                    continue
                self._readers[key] = Reader(file, self._options, follow=True)
            self._readers[key].source.origin = file.origin
        read_before = sum(reader.source.offset for reader in self._readers.values())
        for key, reader in self._readers.items():
            if key not in self._refusals and not (
                reader.logs and reader.logs[-1].ending and not reader.source.has_changed()
            ):
                try:
                    self._read(reader)
                except LogError as error:
                    if reader.source.origin_exists():
                        self._refusals[key] = error
        self._describe(
            is_growing=sum(reader.source.offset for reader in self._readers.values()) != read_before
        )

    def raise_if_unreadable(self) -> None:
        if self._refusals and not self.chart.logs:
            self.close()
            raise next(iter(self._refusals.values()))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.source.close()

    def _read(self, reader: Reader) -> None:
        has_grown, batches = reader.source.has_changed(), reader.poll()
        if has_grown:
            # A guess at how many GPUs there are gives way to a better one.
            for log in self._previews.pop(reader, ()):
                self.chart.traces = {
                    key: trace for key, trace in self.chart.traces.items() if key[0] != log.info.worker
                }
        for batch in chain(batches, () if has_grown else reader.pause()):
            self._add(batch)
        for batch in reader.previews() if reader not in self._previews else ():
            self._previews.setdefault(reader, []).append(batch.log)
            self._add(batch)
        reader.check_dates()
        reader.check_format()

    def _add(self, batch: Batch) -> None:
        chart = self.chart
        if batch.log.is_skipped:
            return
        if self._merger.numbers.get(batch.log, {None: 0}).keys() != batch.log.devices.keys():
            chart.logs = self._logs()
            self._shifts = offsets(chart.logs)
            self._merger.know(chart.logs)
            chart.shifts = self._shifts
            chart.device_count, chart.origin_ms = len(inventory_of(chart.logs)), origin_ms(self._shifts)
        for block, is_host in ((batch.samples, False), (batch.host, True)):
            if block:
                shift = self._shifts[batch.log]
                chart.add(batch.log, self._merger.merged(batch.log, block, shift, is_host), shift, is_host)
        _forget_short_spans(batch.log)

    def _logs(self) -> list[Log]:
        logs = (
            log
            for reader in self._readers.values()
            for log in (*reader.logs, *self._previews.get(reader, ()))
        )
        return [log for log in logs if not log.is_skipped]

    def _describe(self, is_growing: bool) -> None:
        chart, statuses = self.chart, dict[Log, Status]()
        chart.logs, chart.notices = self._logs(), [str(error) for error in self._refusals.values()]
        for reader in self._readers.values():
            path = reader.source.origin if isinstance(reader.source.origin, Path) else None
            for log in reader.logs:
                # A lone log that has just grown has a sampler, which saves looking for it.
                is_live = (
                    is_growing and chart.status == "recording" and len(chart.logs) == 1 and not log.ending
                )
                statuses[log] = "recording" if is_live else status_of(log, path)
            chart.notices += reader.damage()
        chart.status = overall_status(statuses.values())


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _forget_short_spans(log: Log) -> None:
    if len(log.spans) > 4 * MOST_SPANS:
        log.spans, log.peaks = {span.id: span for span in longest(log.spans.values())}, {}
    del log.marks[:-MOST_SPANS]
