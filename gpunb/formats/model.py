"""What any log holds besides its numbers, whichever tool wrote it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["recording", "finished", "failed", "interrupted", "died", "unknown"]

# "utc": real instants. "local": dates and times as written, without a zone.
# "daily": times of day only. "counted": no times, so samples are numbered.
ClockKind = Literal["utc", "local", "daily", "counted"]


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


class ProcessRow(NamedTuple):
    gpu: int | None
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


@dataclass(eq=False)
class Log:
    """One worker's part of a run, as far as it has been read."""

    info: RunInfo = field(default_factory=RunInfo)
    devices: dict[int, Device] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    ending: Status | None = None

    def note(self, text: str, urgent: bool = False) -> None:
        if (note := Note(text, urgent)) not in self.notes:
            self.notes.append(note)
