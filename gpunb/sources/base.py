"""What the sampler asks of a source."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gpunb.formats.model import Device, ProcessRow

Readings = dict[int, dict[str, float]]
"""Values by GPU and measurement. What could not be read is left out."""


class Noter(Protocol):
    def __call__(self, text: str, urgent: bool = False) -> None: ...


class Patience:
    """The time that all tools together get to give a first sample, from when the first one is tried."""

    SECONDS = 4.4
    _deadline: float | None = None

    def seconds_left(self) -> float:
        self._deadline = self._deadline or time.monotonic() + self.SECONDS
        return self._deadline - time.monotonic()


@dataclass
class Wish:
    """Which GPUs a run wants, and where its source reports what it cannot do."""

    gpus: Sequence[str] | None
    environ: Mapping[str, str]
    note: Noter
    interval: float = 1
    patience: Patience = field(default_factory=Patience)


class Unavailable(Exception):
    """This source does not work on this machine. The message says why."""


class NotInstalled(Unavailable):
    """Its arguments are the tools that were looked for."""


class Source:
    """Live samples from one kind of device. This base class records no GPU at all."""

    name = "none"
    columns: Sequence[str] = ()
    devices: Sequence[Device] = ()
    simulated = False
    pace: float | None = None
    """Seconds between samples, where the source keeps its own time and `read` waits for the next one."""
    is_slow = False
    """Whether a sample may take longer than the interval."""
    focus: set[int] | None = None
    """The only GPUs that need be read, where other ranks sample the rest."""
    card_names: Sequence[str] = ()
    """Figures that people add up, so a card that is split gives them on one of its devices only."""
    cards: Mapping[int, str | None] = {}
    """The card's UUID, for each GPU that gives a card's `card_names`."""
    energy_zeros: Mapping[int, float] = {}
    """What each GPU's hardware counter read, in joules, when its `energy` was 0."""

    def details(self, gpu: int) -> dict[str, object]:
        """Return what `gpunb.devices` and `snapshot` show beyond a log: serial, display, mig_slices, fb_free."""
        return {}

    def read(self) -> Readings:
        return {}

    def slow_jobs(self) -> Sequence[Callable[[], None]]:
        """Return work to repeat once a second, each on a thread of its own; `read` reports its results."""
        return ()

    def processes(self) -> dict[int, list[ProcessRow]]:
        """Return the processes on each GPU whose list could be read."""
        return {}

    def close(self) -> None:
        pass
