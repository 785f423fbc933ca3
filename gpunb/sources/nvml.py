"""NVIDIA devices, through NVML. Each reading fails alone."""

import itertools
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import pynvml

from gpunb.formats.model import Device, ProcessRow
from gpunb.measurements import GPU_NAMES, MIB, with_fullness
from gpunb.sources.base import Noter, Readings, Source, Unavailable, Wish
from gpunb.sources.nvml_devices import NvmlDevice, ask, find_devices
from gpunb.sources.nvml_processes import ProcessList
from gpunb.sources.nvml_readings import (
    CARD_NAMES,
    ENERGY_ZERO,
    EVERY_SAMPLE,
    EVERY_SECOND,
    MEMORY,
    NVLINK,
    PCIE,
    Call,
    Profiler,
    Reading,
    Values,
)
from gpunb.sources.selection import choose
from gpunb.text import listed

_LASTING_FAULTS = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_RETRY_SECONDS = 5
_HOLD_SECONDS = 0.95
_SLOW_READING_SECONDS = 3
# Each GPU's PCIe figures keep the driver busy for 40 ms, so more GPUs than this take turns.
_BUS_GPUS_A_SECOND = 4


def open_source(wish: Wish) -> Source:
    candidates = find_devices()
    is_mute = all(
        ask(pynvml.nvmlDeviceGetUtilizationRates, found.handle) is None
        for found in candidates
        if found.handle
    )
    if is_mute and shutil.which("tegrastats", path=wish.environ.get("PATH")):
        raise Unavailable("NVML gives no readings on this Jetson, which source tegra records")
    return NvmlSource(choose(candidates, wish), wish.note)


class _Faults:
    """The failures of one pass over the GPUs, so that one note names all on which a reading failed."""

    def __init__(self, note: Noter, noted: set[tuple[int, str]]) -> None:
        self._note, self._noted = note, noted
        self._fresh: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def add(self, gpu: int, what: str, error: Exception) -> None:
        if getattr(error, "value", None) == pynvml.NVML_ERROR_GPU_IS_LOST:
            self._note(f"GPU {gpu} is lost: it fell off the bus. See dmesg for an Xid error.", urgent=True)
        elif (gpu, what) not in self._noted:
            self._noted.add((gpu, what))
            self._fresh[what, str(error)].append(gpu)

    def report(self) -> None:
        for (what, reason), gpus in self._fresh.items():
            self._note(f"Could not read {what} on GPU {listed(gpus)}: {reason}.")


class _Probe:
    """One reading of one device. It keeps to the first call that works, so its meaning never shifts."""

    def __init__(self, gpu: int, names: Sequence[str], calls: Sequence[Call]) -> None:
        self.gpu, self.names = gpu, names
        self.uses_fallback = False
        self.read: Call = self._find_call
        self._calls = calls
        self._retry_at = 0.0

    def _find_call(self, values: Values) -> None:
        if time.monotonic() < self._retry_at:
            return
        errors: list[Exception] = []
        for call in self._calls:
            try:
                call(values)
            except Exception as error:
                errors.append(error)
            else:
                self.read, self._calls = call, [call]
                self.uses_fallback |= bool(errors)
                return
        raise ([error for error in errors if not _is_lasting(error)] or errors)[-1]

    def rest(self) -> None:
        self.read, self._retry_at = self._find_call, time.monotonic() + _RETRY_SECONDS


def _is_lasting(error: Exception) -> bool:
    return getattr(error, "value", None) in _LASTING_FAULTS


class NvmlSource(Source):
    name = "nvml"
    columns = GPU_NAMES
    card_names = CARD_NAMES

    def __init__(self, chosen: dict[int, NvmlDevice], note: Noter) -> None:
        self._note = note
        self._noted: set[tuple[int, str]] = set()
        self._gpus = list(chosen)
        self._working = {gpu: device for gpu, device in chosen.items() if device.handle is not None}
        first_of_card = {device.index: gpu for gpu, device in reversed(self._working.items())}
        self.cards = {gpu: next(iter(chosen[gpu].ids), None) for gpu in first_of_card.values()}
        self._probes, self._second_probes = self._probes_for(EVERY_SAMPLE), self._probes_for(EVERY_SECOND)
        self._profilers = {gpu: Profiler(device) for gpu, device in self._working.items()}
        self._slow_values: dict[str, tuple[float, Readings]] = {}
        self._held: Readings = {}
        self._second_due, self._has_news = 0.0, False
        self._process_lists = {gpu: ProcessList(gpu, device.handle) for gpu, device in self._working.items()}
        driver = ask(pynvml.nvmlSystemGetDriverVersion)
        first = self.read()
        self.energy_zeros = {
            gpu: values[ENERGY_ZERO] for gpu, values in first.items() if ENERGY_ZERO in values
        }
        self.devices = [
            device.apply_to(
                Device(
                    gpu, device.uuid, device.index, device.name, "NVIDIA", driver, first[gpu].get("fb_total")
                )
            )
            for gpu, device in chosen.items()
        ]
        self._explain(chosen, first)

    def _probes_for(self, readings: Iterable[Reading]) -> list[_Probe]:
        probes = []
        for reading in readings:
            for gpu, device in self._working.items():
                if reading.scope != "once a card" or gpu in self.cards:
                    handle = device.handle if reading.scope == "device" else device.card
                    probes.append(_Probe(gpu, reading.names, reading.calls(handle)))
        return probes

    def _explain(self, chosen: dict[int, NvmlDevice], first: Readings) -> None:
        for gpu, device in chosen.items():
            if device.fault:
                self._note(f"GPU {gpu} cannot be read: {device.fault}.", urgent=device.counted_by_cuda)
        if slices := [gpu for gpu, device in chosen.items() if device.is_slice]:
            self._note(
                f"GPU {listed(slices)}: a MIG slice has no utilisation (see smutil, on Hopper and later). "
                "Temperature and clocks are the card's; its power and traffic stand on one slice only."
            )
        if older := [
            probe.gpu for probe in self._probes if probe.names == MEMORY.names and probe.uses_fallback
        ]:
            self._note(f"On GPU {listed(older)}, this driver counts its own reserve as memory used.")
        if self._working and not any(first.values()):
            self._note("NVML starts but gives no readings here, as on a Jetson. Try tegrastats.", urgent=True)

    def read(self) -> Readings:
        now = time.monotonic()
        if now >= self._second_due:
            self._second_due = now + _HOLD_SECONDS
            self._read_slowly("each second", self._second_probes)
        if self._has_news:
            self._has_news = False
            self._held = self._gather_slow_values(now)
        readings = self._read_all(self._probes)
        for gpu, values in readings.items():
            if values:  # A GPU that has gone silent keeps no figures from before.
                with_fullness(values).update(self._held[gpu])
        return readings

    def _gather_slow_values(self, now: float) -> Readings:
        held: Readings = {gpu: {} for gpu in self._gpus}
        for read_at, slow in list(self._slow_values.values()):
            for gpu, values in held.items() if now - read_at < _SLOW_READING_SECONDS else ():
                values.update(slow[gpu])
        return held

    def _read_all(self, probes: Sequence[_Probe]) -> Readings:
        readings: Readings = {gpu: {} for gpu in self._gpus}
        if (focus := self.focus) is not None:
            probes = [probe for probe in probes if probe.gpu in focus]
        faults = None
        for probe in probes:
            try:
                probe.read(readings[probe.gpu])
            except Exception as error:
                faults = faults or _Faults(self._note, self._noted)
                faults.add(probe.gpu, listed(probe.names), error)
                if _is_lasting(error):
                    probe.rest()
        if faults:
            faults.report()
        return readings

    def slow_jobs(self) -> Sequence[Callable[[], None]]:
        profiles = [_Probe(gpu, Profiler.names, [profiler]) for gpu, profiler in self._profilers.items()]
        bus = self._probes_for([PCIE])
        halves = [bus] if len(bus) <= _BUS_GPUS_A_SECOND else [bus[::2], bus[1::2]]
        groups = [(f"bus {turn}", probes) for turn, probes in enumerate(halves)]
        # The first turn takes all, so that a short run and a snapshot lack none.
        turns = itertools.chain([groups], itertools.cycle([group] for group in groups))

        def read_bus() -> None:
            for group in next(turns):
                self._read_slowly(*group)

        return [partial(self._read_slowly, "profile", profiles + self._probes_for([NVLINK])), read_bus]

    def _read_slowly(self, group: str, probes: Sequence[_Probe]) -> None:
        readings = self._read_all(probes)
        self._slow_values[group] = time.monotonic(), readings
        self._has_news = True

    def processes(self) -> dict[int, list[ProcessRow]]:
        found = {}
        faults = _Faults(self._note, self._noted)
        for gpu, process_list in self._process_lists.items():
            try:
                if self.focus is None or gpu in self.focus:
                    found[gpu] = process_list.read()
            except pynvml.NVMLError as error:
                faults.add(gpu, "the list of processes", error)
        faults.report()
        return found

    def details(self, gpu: int) -> dict[str, object]:
        if (device := self._working.get(gpu)) is None:
            return {}
        memory = ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)
        display = ask(pynvml.nvmlDeviceGetDisplayActive, device.card)
        return {
            "serial": ask(pynvml.nvmlDeviceGetSerial, device.card),
            "display": None if display is None else bool(display),
            "mig_slices": sum(
                other.is_slice and other.index == device.index for other in self._working.values()
            ),
            "fb_free": memory.free / MIB if memory and memory.total else None,
        }

    def close(self) -> None:
        for profiler in self._profilers.values():
            with suppress(pynvml.NVMLError):
                profiler.close()
