"""The processes on one NVIDIA device.

pynvml assumes one layout of the process structure, which scrambles pids on some drivers,
so the list is read from the library that pynvml has loaded, in the layout that it uses.
"""

import ctypes
import time
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from gpunb.formats.model import ProcessRow
from gpunb.measurements import MIB
from gpunb.sources.nvml_devices import ask

_UNKNOWN_MEMORY = 2**64 - 1
# These lists take the driver milliseconds, during which the job may wait for its locks.
_COSTLY_KINDS = ("Graphics", "MPSCompute")
_COSTLY_SECONDS = 5


def _layout(extra_words: int) -> Any:
    fields = [("pid", ctypes.c_uint), ("memory", ctypes.c_uint64), ("rest", ctypes.c_uint64 * extra_words)]
    return type("ProcessInfo", (ctypes.Structure,), {"_fields_": fields})


_FIRST, _WITH_MIG, _EARLY_535 = _layout(0), _layout(1), _layout(2)


@cache
def _function_and_layout(kind: str) -> tuple[Any, Any]:
    library = pynvml.nvmlLib
    # Early 535 drivers lengthened the structure; the release that undid that added the detail list.
    early_535 = hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
    for suffix, layout in (("_v3", _EARLY_535 if early_535 else _WITH_MIG), ("_v2", _WITH_MIG), ("", _FIRST)):
        if function := getattr(library, f"nvmlDeviceGet{kind}RunningProcesses{suffix}", None):
            return function, layout
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def _memory_by_pid(handle: Any, kind: str) -> dict[int, float | None]:
    function, layout = _function_and_layout(kind)
    count = ctypes.c_uint(32)
    for _ in range(3):
        count.value *= 2
        entries = (layout * count.value)()
        code = function(handle, ctypes.byref(count), entries)
        if code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            break
    if code != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(code)
    return {
        entry.pid: None if entry.memory == _UNKNOWN_MEMORY else entry.memory / MIB
        for entry in entries[: count.value]
    }


class ProcessList:
    def __init__(self, gpu: int, handle: Any) -> None:
        self._gpu, self._handle = gpu, handle
        self._others: dict[int, float | None] = {}
        self._others_due = 0.0
        self._utilisation_since = int((time.time() - 1) * 1e6)

    def read(self) -> list[ProcessRow]:
        memory = _memory_by_pid(self._handle, "Compute")
        if time.monotonic() >= self._others_due:
            self._others_due = time.monotonic() + _COSTLY_SECONDS
            self._others = {}
            for kind in _COSTLY_KINDS:
                with suppress(pynvml.NVMLError):
                    self._others |= _memory_by_pid(self._handle, kind)
        memory = self._others | memory
        busy = self._utilisation() if memory else {}
        return [ProcessRow(self._gpu, pid, fb=fb, sm=busy.get(pid)) for pid, fb in memory.items()]

    def _utilisation(self) -> dict[int, float]:
        """Return what the driver has on record. In a container its pids may match none: unknown, not 0."""
        samples = ask(pynvml.nvmlDeviceGetProcessUtilization, self._handle, self._utilisation_since) or []
        samples = sorted(samples, key=lambda sample: sample.timeStamp)
        if samples:
            self._utilisation_since = samples[-1].timeStamp
        return {sample.pid: sample.smUtil for sample in samples if sample.smUtil <= 100}
