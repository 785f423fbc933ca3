"""What any log holds besides its numbers, whichever tool wrote it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["recording", "finished", "failed", "interrupted", "died", "unknown"]

# "utc": real instants. "local": dates and times as written, without a zone.
# "daily": times of day only. "hourly": minutes and seconds, which is all that a spreadsheet may keep.
# "counted": no times, so samples are numbered.
ClockKind = Literal["utc", "local", "daily", "hourly", "counted"]


@dataclass
class Device:
    gpu: int
    uuid: str | None = None
    vendor_index: int | None = None
    name: str | None = None
    vendor: str | None = None
    driver: str | None = None
    fb_total: float | None = None
    used: bool | None = None
    """Whether the recorded process tree held this device; None where that cannot be told."""
    allotted: bool = False
    """Whether the job was given this device, by a scheduler or by name, rather than merely sees it."""
    ordinal: int | None = None
    """The number that a framework in the recorded process has for it; None if that cannot use it."""


class ProcessRow(NamedTuple):
    gpu: int | str | None
    """The GPU's number, or one of the log's `identities`."""
    pid: int
    name: str | None = None
    fb: float | None = None
    sm: float | None = None
    mine: bool | None = None


class Note(NamedTuple):
    text: str
    urgent: bool = False
    """Whether to show it unasked."""


@dataclass
class RunInfo:
    id: str | None = None
    part: int = 1
    """Which file of a rotated log this is."""
    name: str | None = None
    worker: str = ""
    start: float | None = None
    """Where `elapsed` is 0, in milliseconds since 1970."""
    interval: float | None = None
    interval_assumed: bool = False
    clock: ClockKind = "utc"
    source: str | None = None
    simulated: bool = False
    sampler_pid: int | None = None
    pid_space: str | None = None
    """Tells a reader whether `sampler_pid` means anything on its own machine."""
    homes: str = ""
    """Digests of the notebook and the folder that the run was started from."""
    is_temporary: bool = False
    """Whether it was given no path, so that the store may drop it."""
    rank: int | None = None
    has_siblings: bool = False
    """Whether other logs in its directory may belong to the same run."""
    attempt: str | None = None
    """Shared by all logs of one scheduler job or cluster run."""
    launch: str | None = None
    """Shared by the ranks that one launcher started on one machine, and by all logs of a Dask run."""

    @property
    def is_one_of_many(self) -> bool:
        return self.has_siblings and (self.rank is not None or self.launch is not None)


@dataclass
class Span:
    """Times are in milliseconds since 1970."""

    id: str
    name: str
    start: float
    end: float | None = None
    depth: int = 0
    rank: int | None = None


@dataclass
class Mark:
    name: str
    time: float
    rank: int | None = None


@dataclass
class CodeLine:
    id: int
    line: int
    source: str | None = None
    function: str | None = None
    waits: bool = False
    """Whether it looks like a line that waits for the GPU."""
    loads: bool = False
    """Whether it looks like a line that loads data."""


@dataclass
class Ending:
    cause: str | None = None
    ram: float | None = None
    ram_limit: float | None = None
    oom_kills: int | None = None
    """How many processes the cgroup's out-of-memory killer ended during the run."""


OUT_OF_GPU_MEMORY = "out of GPU memory"


@dataclass(eq=False)
class Log:
    """One worker's part of a run, as far as it has been read."""

    info: RunInfo = field(default_factory=RunInfo)
    devices: dict[int, Device] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    ending: Status | None = None
    last_words: Ending = field(default_factory=Ending)
    spans: dict[str, Span] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    code: dict[int, CodeLine] = field(default_factory=dict)
    peaks: dict[str | None, dict[int, float]] = field(default_factory=dict)
    """The allocator's own peak in MiB by GPU: under each span's id, and under None for the run."""
    identities: dict[str, int] = field(default_factory=dict)
    """The `gpu` that each UUID, bus id or serial number stands for."""
    is_exact: bool = False
    """Whether gpunb wrote the times, so that they need neither lining up nor mending."""
    is_skipped: bool = False
    """Set where a file holds two tools' samples, and these are the fewer."""

    def note(self, text: str, urgent: bool = False) -> None:
        if (note := Note(text, urgent)) not in self.notes:
            self.notes.append(note)
