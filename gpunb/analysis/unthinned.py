"""Totals of every sample of a log that is thinned while it is read: its rows alone would hide gaps and ends."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gpunb.analysis.tally import PACE_SAMPLES, Floats, Tally, Totals, longest_step
from gpunb.formats.blocks import Block
from gpunb.formats.model import Log

_FROM_THE_ROWS = (
    "Times repeat or are out of order, so the totals come from the thinned rows, which end up to a period early. "
    "For exact ones, read it without every=."
)


@dataclass
class _Device:
    tally: Tally = field(default_factory=Tally)
    recent: Floats = field(default_factory=lambda: np.empty(0))
    longest_step: float = 0
    repeats: int = 0
    runs_backwards: bool = False

    @property
    def is_in_order(self) -> bool:
        """Other rows are sorted or spread out only once all are read."""
        return not self.runs_backwards and 3 * self.repeats <= self.tally.samples


class Unthinned:
    def __init__(self) -> None:
        self._devices: defaultdict[tuple[Log, int | None], _Device] = defaultdict(_Device)

    def add(self, log: Log, block: Block, is_host: bool) -> None:
        for gpu in np.unique(block.gpu).tolist():
            own, device = block.rows(block.gpu == gpu), self._devices[log, None if is_host else gpu]
            times = np.concatenate((device.recent, own.elapsed))
            device.recent, device.longest_step = (
                times[-PACE_SAMPLES:].copy(),
                longest_step(log.info.interval, times),
            )
            steps = np.diff(times[-len(own.elapsed) - 1 :])
            device.repeats += int(np.count_nonzero(steps == 0))
            device.runs_backwards |= bool((steps < 0).any())
            device.tally.add(own.elapsed, own.columns, device.longest_step)

    def by_device(
        self, shifts: Mapping[Log, float], numbers: Mapping[Log, Mapping[int, int]]
    ) -> dict[tuple[str, int | None], Totals]:
        """Join each device's logs. One whose samples do not follow each other in time is left to its rows."""
        pieces: defaultdict[tuple[str, int | None], list[_Device]] = defaultdict(list)
        for (log, gpu), device in self._devices.items():
            if log in shifts:
                device.tally.shift(shifts[log])
                pieces[log.info.worker, None if gpu is None else numbers[log].get(gpu, gpu)].append(device)
        found: dict[tuple[str, int | None], Totals] = {}
        for key, devices in pieces.items():
            first, *later = sorted(devices, key=lambda device: device.tally.first)
            is_in_order = all(device.is_in_order for device in devices)
            if is_in_order and all(first.tally.extend(device.tally, device.longest_step) for device in later):
                found[key] = first.tally
            else:
                next(log for log in shifts if log.info.worker == key[0]).note(_FROM_THE_ROWS, urgent=True)
        return found
