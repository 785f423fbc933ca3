"""Makes one worker of several logs from one machine: each GPU gets one number, and each moment one sample."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpunb.formats.blocks import Block
from gpunb.formats.model import Device, Log


def numbers_of(logs: Iterable[Log]) -> dict[Log, dict[int, int]]:
    """Return the `gpu` of each log's devices. Under Slurm, each task may call its own GPU number 0."""
    uuids: dict[str, dict[int, str | None]] = {}
    numbers: dict[Log, dict[int, int]] = {}
    for log in logs:
        taken, own = uuids.setdefault(log.info.worker, {}), numbers.setdefault(log, {})
        for gpu, device in sorted(log.devices.items()):
            # Cards without a serial number can share a UUID, so within one log nothing is merged.
            known = next(
                (n for n, uuid in taken.items() if uuid and uuid == device.uuid and n not in own.values()),
                None,
            )
            if known is None and (gpu in own.values() or (device.uuid and taken.get(gpu))):
                known = next(n for n in itertools.count() if n not in taken and n not in log.devices)
            own[gpu] = gpu if known is None else known
            taken[own[gpu]] = taken.get(own[gpu]) or device.uuid
    return numbers


def inventory_of(logs: Iterable[Log]) -> dict[tuple[str, int], Device]:
    """Return the devices by worker and number, with all that any of the logs knows of each."""
    found: dict[tuple[str, int], Device] = {}
    for log, numbers in numbers_of(logs).items():
        for gpu, number in numbers.items():
            device = log.devices[gpu] if gpu == number else replace(log.devices[gpu], gpu=number)
            if earlier := found.get((log.info.worker, number)):
                known = {
                    key: value for key, value in vars(earlier).items() if value or vars(device)[key] is None
                }
                device = replace(device, **known)
            found[log.info.worker, number] = device
    return found


class Merger:
    """Renumbers blocks, and drops the rows of a time that another recorder has covered."""

    def __init__(self) -> None:
        self.numbers: dict[Log, dict[int, int]] = {}
        self._covered: dict[tuple[str, int, bool], dict[str | None, tuple[float, float]]] = {}

    def know(self, logs: list[Log]) -> None:
        self.numbers = numbers_of(logs)

    def merged(self, log: Log, block: Block, shift: float, is_host: bool) -> Block:
        changed = {} if is_host else {gpu: new for gpu, new in self.numbers[log].items() if gpu != new}
        if changed:
            block = block._replace(gpu=np.array([changed.get(gpu, gpu) for gpu in block.gpu.tolist()]))
        if not log.info.has_siblings:
            return block
        is_new, elapsed = np.ones(len(block.gpu), bool), block.elapsed + shift
        for gpu in np.unique(block.gpu).tolist():
            covered, is_own = self._covered.setdefault((log.info.worker, gpu, is_host), {}), block.gpu == gpu
            for recorder, (first, last) in covered.items():
                if recorder != log.info.id:
                    is_new &= ~(is_own & (elapsed >= first) & (elapsed <= last))
            if len(kept := elapsed[is_own & is_new]):
                first, last = covered.get(log.info.id, (kept[0], kept[-1]))
                covered[log.info.id] = min(first, kept[0]), max(last, kept[-1])
        return block if is_new.all() else block.rows(is_new)
