"""What a format's parser is given, and where it puts what it finds. Nothing here needs NumPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from gpunb.errors import LogError
from gpunb.formats import limits
from gpunb.formats.model import Device, Log, ProcessRow
from gpunb.formats.times import Calendar, Stamp

if TYPE_CHECKING:
    from gpunb.formats.blocks import Bulk, Columns, Lines


class Row(NamedTuple):
    line: int
    when: Stamp | None
    gpu: int
    values: dict[str, float]


class Sighting(NamedTuple):
    when: Stamp | None
    process: ProcessRow


class Options(NamedTuple):
    """What the user knows of a log, and the log does not say."""

    columns: Sequence[str] = ()
    interval: float | None = None
    zone: tzinfo | None = None
    dayfirst: bool | None = None
    gpu_count: int | None = None


class Context:
    """What the parsers of one worker's lines share."""

    def __init__(
        self, worker: str = "", calendar: Calendar | None = None, options: Options | None = None
    ) -> None:
        self.worker, self.options = worker, options or Options()
        self.calendar = calendar or Calendar()
        self.sinks: list[Sink] = []
        self.line_number = 0
        self.is_cut = False
        """Whether this is the file's last line, and lacks its line break."""
        self.stamp: Stamp | None = None
        """The time from the latest `date` line, or from the start of this line."""
        self.stamp_line = 0
        self.stamp_is_prefix = False
        self.stamp_guess: str | None = None
        """The stamp's date, if its order of day and month is a guess. That only matters once it is used."""
        self.layout_changes = 0
        """Counts what makes later rows read differently from earlier ones."""
        self.dropped: list[int] = []

    def use_stamp(self) -> Stamp | None:
        if self.stamp:
            self.calendar.guess = self.calendar.guess or self.stamp_guess
        return self.stamp

    def drop(self) -> None:
        """Count the current line as a sample row that could not be read."""
        self.dropped.append(self.line_number)


class Sink:
    """One worker's rows from one parser, until someone collects them."""

    def __init__(self, context: Context, title: str, vendor: str | None) -> None:
        self.context, self.title, self.vendor = context, title, vendor
        self.log = Log()
        self.log.info.worker, self.log.info.source = context.worker, title
        self.samples: list[Row] = []
        self.host: list[Row] = []
        self.processes: list[Sighting | str] = []
        """A string is a gpunb log's `#processes` or `#lines` record, decoded only if someone asks."""
        self.is_confirmed = True
        """False while all that the parser has seen could be some other program's output."""
        self.derive: Callable[[Columns], None] | None = None
        """Adds the measurements that follow from a block's other columns."""
        self._stamp_line = 0
        self._stamped: set[Hashable] = set()
        context.sinks.append(self)

    def device(self, gpu: int) -> Device:
        if gpu not in self.log.devices:
            if len(self.log.devices) >= limits.GPUS:
                raise LogError(f"it names more than {limits.GPUS:,} GPUs on one machine. Split it by machine")
            self.is_confirmed = True
            self.log.devices[gpu] = Device(gpu, vendor_index=gpu, vendor=self.vendor)
        return self.log.devices[gpu]

    def sample(self, gpu: int, values: dict[str, float], when: Stamp | None = None) -> None:
        self.device(gpu)
        # One turn of a shell loop may ask twice, for different measurements.
        if (
            when is None
            and self.context.stamp
            and self._stamp_line == self.context.stamp_line
            and gpu in self._stamped
        ):
            earlier = next((row for row in reversed(self.samples[-limits.GPUS :]) if row.gpu == gpu), None)
            if earlier and earlier.when is self.context.stamp and earlier.values.keys().isdisjoint(values):
                earlier.values.update(values)
                return
        self.samples.append(Row(self.context.line_number, when or self.borrow_stamp(gpu), gpu, values))

    def process(self, row: ProcessRow, when: Stamp | None = None) -> None:
        self.processes.append(Sighting(when or self.borrow_stamp((row.gpu, row.pid)), row))

    def borrow_stamp(self, key: Hashable) -> Stamp | None:
        """Return the time of the latest `date` line, which holds for one sample only."""
        if self._stamp_line != self.context.stamp_line:
            self._stamp_line, self._stamped = self.context.stamp_line, set()
        if key in self._stamped:
            self.context.stamp = None
        self._stamped.add(key)
        return self.context.use_stamp()


class Parser:
    """Reads one format, a line at a time."""

    title: ClassVar[str]
    vendor: ClassVar[str | None] = None

    def __init__(self, context: Context) -> None:
        self.context = context
        self.sink = Sink(context, self.title, self.vendor)

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        """Tell whether this format starts with `line`, which `take` then gets."""
        raise NotImplementedError

    def take(self, line: str) -> bool:
        """Read a line, and return False if it is not this format's. A ValueError counts as False."""
        raise NotImplementedError

    def resembles_row(self, line: str) -> bool:
        """Tell whether a line that nobody took is a damaged row, rather than some other program's output."""
        return False

    def take_many(self, lines: Lines) -> Bulk | None:
        """Read at once those of `lines` that are plain rows, exactly as `take` would."""
        return None

    def has_own_times(self) -> bool:
        return False

    def header(self) -> list[str]:
        """Return the lines without which the current rows could not be read."""
        return []

    def preview(self) -> Sink | None:
        """Return a guess at the rows that are held back until later lines explain them."""
        return None

    def pause(self) -> None:
        """Release a sample that only its end was awaited for: the file has stopped growing for now."""

    def finish(self) -> None:
        pass


def check_width(count: int) -> None:
    if count > limits.COLUMNS:
        raise LogError(f"it has {count:,} columns, and the limit is {limits.COLUMNS}. Keep the ones you need")
