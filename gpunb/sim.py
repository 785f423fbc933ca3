"""Drive the simulated GPUs, for a run recorded with `--source simulated`.

    for batch in loader:          # slow loading really starves the simulated GPU
        gpunb.sim.compute(0.05)

The calls work from threads and from child processes, and also when nothing is recording.
"""

import math
import os
import threading
import time
from numbers import Integral, Real

from gpunb.recording import channel
from gpunb.sources.simulated import GPU_COUNT as _GPU_COUNT
from gpunb.sources.simulated import MEMORY_MIB as _MEMORY_MIB
from gpunb.text import listed as _listed

__all__ = ["allocate", "compute", "free"]

_held: dict[int, float] = {}
_lock = threading.Lock()


def compute(seconds: float, gpu: int = 0) -> None:
    """Keep a simulated GPU busy for `seconds`, and wait until it is done."""
    seconds, gpu = _checked("seconds", seconds, gpu)
    start = time.monotonic()
    event = {"kind": "compute", "gpu": gpu, "start": start}
    channel.send({**event, "end": start + seconds})
    try:
        time.sleep(seconds)
    except BaseException:
        channel.send({**event, "end": time.monotonic()})
        raise


def allocate(mib: float, gpu: int = 0) -> None:
    """Take `mib` MiB of a simulated GPU's memory until it is freed or this process ends."""
    mib, gpu = _checked("mib", mib, gpu)
    with _lock:
        held = _held.get(gpu, 0)
        if held + mib > _MEMORY_MIB:
            raise MemoryError(
                f"Simulated GPU {gpu} is out of memory: {mib:,g} MiB asked for, with {held:,g} of "
                f"{_MEMORY_MIB:,} MiB held. Release some with gpunb.sim.free."
            )
        _hold(gpu, held + mib)


def free(mib: float, gpu: int = 0) -> None:
    """Give back `mib` MiB, or all that this process holds if that is less."""
    mib, gpu = _checked("mib", mib, gpu)
    with _lock:
        if gpu in _held:
            _hold(gpu, max(0, _held[gpu] - mib))


def _hold(gpu: int, mib: float) -> None:
    _held[gpu] = mib
    channel.send({"kind": "memory", "gpu": gpu, "mib": mib}, state=f"memory {gpu}")


def _checked(what: str, amount: object, gpu: object) -> tuple[float, int]:
    if not isinstance(amount, Real) or not 0 <= float(amount) < math.inf:
        raise ValueError(f"{what} must be a number of 0 or more, not {amount!r}.")
    if not isinstance(gpu, Integral) or int(gpu) not in range(_GPU_COUNT):
        raise ValueError(f"There is no simulated GPU {gpu!r}. Choose from: {_listed(range(_GPU_COUNT))}.")
    return float(amount), int(gpu)


def _start_empty() -> None:
    global _lock
    _lock = threading.Lock()
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_empty)
