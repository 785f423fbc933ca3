"""GPUs that exist only in the sampler, driven by the calls of `gpunb.sim`."""

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpunb.formats.model import Device, ProcessRow
from gpunb.measurements import with_fullness
from gpunb.sources.base import Readings, Source, Wish
from gpunb.sources.selection import Candidate, choose

GPU_COUNT = 4
MEMORY_MIB = 24576
_IDLE_WATTS, _BUSY_WATTS, _LIMIT_WATTS = 30, 290, 300
_IDLE_CELSIUS, _BUSY_CELSIUS, _HEATING_SECONDS = 34, 74, 8
# Like a real driver, the simulator averages utilisation over a window.
_WINDOW_SECONDS = 0.2


class Workload:
    """What the recorded processes have asked of the simulated GPUs, on the monotonic clock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work: dict[tuple[int, int, float], float] = {}
        """The end of each computation, by GPU, pid and start."""
        self._memory: dict[tuple[int, int], float] = {}

    def apply(self, event: Mapping[str, Any]) -> None:
        gpu, pid = event.get("gpu", 0), event.get("pid", 0)
        with self._lock:
            if event["kind"] == "compute":
                self._work[gpu, pid, event["start"]] = event["end"]
                self._memory.setdefault((gpu, pid), 0)
            elif event["kind"] == "memory":
                self._memory[gpu, pid] = event["mib"]

    def forget(self, before: float) -> None:
        """Drop work that no sample will look at again, and all that belongs to processes that ended."""
        import psutil

        now = time.monotonic()
        with self._lock:
            gone = {pid for _, pid in self._memory if not psutil.pid_exists(pid)}
            self._memory = {key: mib for key, mib in self._memory.items() if key[1] not in gone}
            self._work = {
                key: min(end, now) if key[1] in gone else end
                for key, end in self._work.items()
                if end > before - _WINDOW_SECONDS
            }

    def busy_share(self, gpu: int, start: float, end: float) -> float:
        with self._lock:
            spans = sorted((key[2], until) for key, until in self._work.items() if key[0] == gpu)
        busy, reached = 0.0, start
        for since, until in spans:
            since, until = max(since, reached), min(until, end)
            if until > since:
                busy, reached = busy + until - since, until
        return busy / (end - start) if end > start else 0

    def holders(self, gpu: int) -> dict[int, float]:
        with self._lock:
            return {pid: mib for (held, pid), mib in self._memory.items() if held == gpu}


WORKLOAD = Workload()


def open_source(wish: Wish) -> Source:
    candidates = [Candidate(index, (f"SIM-{index}",)) for index in range(GPU_COUNT)]
    # CUDA_VISIBLE_DEVICES speaks of real GPUs, so it has no say here.
    return SimulatedSource(choose(candidates, replace(wish, environ={})), wish)


@dataclass
class _Physics:
    celsius: float = _IDLE_CELSIUS
    joules: float = 0


def _between(idle: float, busy: float, share: float) -> float:
    return idle + (busy - idle) * share


class SimulatedSource(Source):
    name = "simulated"
    simulated = True
    columns = ("sm", "mem", "fb", "fb_total", "fb_pct", "pwr", "pwr_limit", "energy", "temp", "pclk", "mclk")

    def __init__(self, chosen: Mapping[int, Candidate], wish: Wish) -> None:
        self.devices = [
            found.apply_to(Device(gpu, found.ids[0], gpu, "Simulated GPU", "simulated", None, MEMORY_MIB))
            for gpu, found in chosen.items()
        ]
        for device in self.devices:
            # Naming simulated GPUs stands for being given them.
            device.allotted = wish.gpus is not None and list(wish.gpus) != ["all"]
        self._physics = {gpu: _Physics() for gpu in chosen}
        self._read_at: float | None = None
        wish.note("The GPU figures are simulated: they follow the calls of gpunb.sim, not any hardware.")

    def read(self) -> Readings:
        now = time.monotonic()
        since, self._read_at = self._read_at or now, now
        return {gpu: self._advance(gpu, since, now) for gpu in self._physics}

    def _advance(self, gpu: int, since: float, now: float) -> dict[str, float]:
        physics = self._physics[gpu]
        load = WORKLOAD.busy_share(gpu, min(since, now - _WINDOW_SECONDS), now)
        physics.joules += _between(_IDLE_WATTS, _BUSY_WATTS, WORKLOAD.busy_share(gpu, since, now)) * (
            now - since
        )
        settled = _between(_IDLE_CELSIUS, _BUSY_CELSIUS, load)
        physics.celsius = _between(settled, physics.celsius, math.exp((since - now) / _HEATING_SECONDS))
        values = {
            "sm": 100 * load,
            "mem": 55 * load,
            "fb": min(MEMORY_MIB, sum(WORKLOAD.holders(gpu).values())),
            "fb_total": MEMORY_MIB,
            "pwr": _between(_IDLE_WATTS, _BUSY_WATTS, load),
            "pwr_limit": _LIMIT_WATTS,
            "energy": physics.joules,
            "temp": physics.celsius,
            "pclk": 1800 if load else 210,
            "mclk": 8000 if load else 405,
        }
        return with_fullness(values)

    def processes(self) -> dict[int, list[ProcessRow]]:
        return {
            gpu: [ProcessRow(gpu, pid, fb=mib) for pid, mib in WORKLOAD.holders(gpu).items()]
            for gpu in self._physics
        }
