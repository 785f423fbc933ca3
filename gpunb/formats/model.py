"""What any log holds besides its numbers, whichever tool wrote it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    identities: dict[str, int] = field(default_factory=dict)
    """The `gpu` that each UUID, bus id or serial number stands for."""
    is_exact: bool = False
    """Whether gpunb wrote the times, so that they need neither lining up nor mending."""
    is_skipped: bool = False
    """Set where a file holds two tools' samples, and these are the fewer."""

    def note(self, text: str, urgent: bool = False) -> None:
        if (note := Note(text, urgent)) not in self.notes:
            self.notes.append(note)


def inventory_of(logs: Iterable[Log]) -> dict[tuple[str, int], Device]:
    """Return the devices by worker and number, with all that any of the logs knows of each."""
    found: dict[tuple[str, int], Device] = {}
    for log in logs:
        for gpu, device in sorted(log.devices.items()):
            if earlier := found.get((log.info.worker, gpu)):
                known = {
                    key: value for key, value in vars(earlier).items() if value or vars(device)[key] is None
                }
                device = replace(device, **known)
            found[log.info.worker, gpu] = device
    return found
