"""What the analyses are given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gpunb.analysis.series import Series, series_in

if TYPE_CHECKING:
    import pandas as pd

    from gpunb.formats.model import Device


@dataclass
class Facts:
    df: "pd.DataFrame"
    host: "pd.DataFrame"
    intervals: Mapping[str, float | None]
    devices: Mapping[tuple[str, int], "Device"]
    is_simulated: bool

    @cached_property
    def gpus(self) -> list[Series]:
        return list(series_in(self.df, self.intervals))

    @cached_property
    def own_gpus(self) -> list[Series]:
        """The GPUs that the job used or was allotted; on a machine where it was seen on none, all."""
        seen_on = {worker for (worker, _), device in self.devices.items() if device.used}
        own = {key for key, device in self.devices.items() if device.used or device.allotted}
        return [gpu for gpu in self.gpus if gpu.worker not in seen_on or (gpu.worker, gpu.gpu) in own]
