"""What the sampler asks of a source."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from gpunb.formats.model import Device, ProcessRow

Readings = dict[int, dict[str, float]]
"""Values by GPU and measurement. What could not be read is left out."""


class Noter(Protocol):
    def __call__(self, text: str, urgent: bool = False) -> None: ...


class Wish(NamedTuple):
    """Which GPUs a run wants, and where its source reports what it cannot do."""

    gpus: Sequence[str] | None
    environ: Mapping[str, str]
    note: Noter


class Unavailable(Exception):
    """This source does not work on this machine. The message says why."""


class Source:
    """Live samples from one kind of device. This base class records no GPU at all."""

    name = "none"
    columns: Sequence[str] = ()
    devices: Sequence[Device] = ()
    simulated = False
    pace: float | None = None
    """Seconds between samples, where the source keeps its own time and `read` waits for the next one."""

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
