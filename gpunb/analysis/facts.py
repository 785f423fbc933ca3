"""What the analyses are given."""

from functools import cached_property
from typing import TYPE_CHECKING

from gpunb.analysis.series import Series, series_in

if TYPE_CHECKING:
    from gpunb.formats.contents import Contents


class Facts:
    """A run's frames, and the same a device at a time."""

    def __init__(self, contents: "Contents") -> None:
        self.contents = contents

    @cached_property
    def gpus(self) -> list[Series]:
        contents = self.contents
        return list(series_in((contents.wider or contents).df, contents, contents.windows))

    @cached_property
    def hosts(self) -> dict[str, Series]:
        return {host.worker: host for host in series_in(self.contents.host, self.contents)}

    @cached_property
    def seen_on(self) -> set[str]:
        """The workers on which the job was seen on a GPU. Elsewhere the figures are device-wide."""
        return {worker for (worker, _), device in self.contents.inventory.items() if device.used}

    @cached_property
    def recorded_workers(self) -> set[str]:
        """The workers that gpunb itself recorded, unlike those of another tool's log."""
        return {log.info.worker for log in self.contents.logs if log.info.id}

    @cached_property
    def own_gpus(self) -> list[Series]:
        """The GPUs that the job used or was allotted; on a machine where it was seen on none, all."""
        own = {key for key, device in self.contents.inventory.items() if device.used or device.allotted}
        return [gpu for gpu in self.gpus if gpu.worker not in self.seen_on or gpu.key in own]
