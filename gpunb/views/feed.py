"""Keeps a chart up to date with logs that grow, reading each byte once."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpunb.errors import LogError
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import overall_status, status_of
from gpunb.formats.model import Log, inventory_of
from gpunb.formats.origins import offsets, origin_ms
from gpunb.formats.parser import Options
from gpunb.formats.reader import Batch, Reader
from gpunb.views.chart import Chart


class Feed:
    def __init__(self, list_files: Callable[[], Sequence[LogFile]], options: Options, follow: bool) -> None:
        """With `follow`, a path is followed when its file is rotated; without, each file keeps its worker name."""
        self._list_files, self._options, self._follow = list_files, options, follow
        self._readers: dict[Path | bytes | str, Reader] = {}
        self._refusals: dict[Path | bytes | str, LogError] = {}
        self._shifts: dict[Log, float] = {}
        self._is_provisional = False
        self.chart = Chart()

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can come. Another tool's log never says so."""
        return bool(self.chart.logs) and self.chart.status not in ("recording", "unknown")

    def poll(self) -> None:
        if self._is_provisional and self._has_grown():
            self.close()
            self._readers, self.chart, self._is_provisional = {}, Chart(), False
        for file in self._list_files():
            key = file.origin if self._follow else file.worker
            if key not in self._readers:
                self._readers[key] = Reader(file.origin, file.worker, self._options, self._follow)
            self._readers[key].source.origin = file.origin
        for key, reader in self._readers.items():
            if key not in self._refusals:
                try:
                    self._read(reader)
                except LogError as error:
                    if reader.source.origin_exists():
                        self._refusals[key] = error
        self._describe()

    def raise_if_unreadable(self) -> None:
        if self._refusals and not self.chart.logs:
            raise next(iter(self._refusals.values()))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.source.close()

    def _has_grown(self) -> bool:
        return any(reader.source.has_changed() for reader in self._readers.values())

    def _read(self, reader: Reader) -> None:
        for batch in reader.poll():
            self._add(batch)
        # The first rows of a log that names no GPUs are shown by a guess, and read again as more arrive.
        if reader.holds_rows():
            self._is_provisional = True
            for batch in reader.release():
                self._add(batch)
        reader.check_dates()
        reader.check_format()

    def _add(self, batch: Batch) -> None:
        chart = self.chart
        if batch.log.is_skipped:
            return
        if batch.log not in self._shifts or not chart.logs:
            chart.logs = self._logs()
            self._shifts = offsets(chart.logs)
            chart.device_count, chart.origin_ms = len(inventory_of(chart.logs)), origin_ms(self._shifts)
        for block, is_host in ((batch.samples, False), (batch.host, True)):
            if block:
                chart.add(batch.log, block, self._shifts[batch.log], is_host)

    def _logs(self) -> list[Log]:
        return [log for reader in self._readers.values() for log in reader.logs if not log.is_skipped]

    def _describe(self) -> None:
        chart, statuses = self.chart, []
        chart.logs, chart.notices = self._logs(), [str(error) for error in self._refusals.values()]
        for reader in self._readers.values():
            path = reader.source.origin if isinstance(reader.source.origin, Path) else None
            statuses += [status_of(log, path) for log in reader.logs[-1:]]
            chart.notices += reader.damage()
        chart.status = overall_status(statuses)
