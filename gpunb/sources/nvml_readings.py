"""Each NVML reading: the measurements that it gives, in the catalogue's units, and the calls that get it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import pynvml

from gpunb.measurements import MIB
from gpunb.sources.nvml_devices import NvmlDevice

Call = Callable[[], Sequence[float | None]]

# Ids from nvml.h, since older pynvml releases lack some of the names.
_MEMORY_TEMPERATURE, _INSTANT_POWER = 82, 186
_NVLINK_KIB, _NVLINK5_BYTES = (139, 138), (204, 202)
_ALL_LINKS = 0xFFFFFFFF
_GPM_METRICS = (2, 3, 5, 10)
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class Reading(NamedTuple):
    names: tuple[str, ...]
    calls: Callable[[Any], Sequence[Call]]
    """Given a handle, the ways to get the values, best first; later ones serve older drivers."""
    scope: Literal["device", "card", "once a card"] = "device"
    """Under MIG, what belongs to the card. Power is given once, so that sums over slices stay right."""


def _fields(handle: Any, *ids: int | tuple[int, int]) -> list[float]:
    values = []
    for entry in pynvml.nvmlDeviceGetFieldValues(handle, list(ids)):
        if entry.nvmlReturn != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(entry.nvmlReturn)
        values.append(getattr(entry.value, _FIELD_MEMBERS[entry.valueType]))
    return values


def _one(function: str, *arguments: object, per: float = 1) -> Callable[[Any], Call]:
    def bound(handle: Any) -> Call:
        get = getattr(pynvml, f"nvmlDeviceGet{function}", _lacking)
        return lambda: (get(handle, *arguments) / per,)

    return bound


def _lacking(*_: object) -> float:
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def _field(field_id: int, per: float = 1) -> Callable[[Any], Call]:
    return lambda handle: lambda: [_fields(handle, field_id)[0] / per]


def _any_of(*ways: Callable[[Any], Call]) -> Callable[[Any], Sequence[Call]]:
    return lambda handle: [way(handle) for way in ways]


def _engine(name: str) -> Callable[[Any], Sequence[Call]]:
    return lambda handle: [lambda: getattr(pynvml, f"nvmlDeviceGet{name}Utilization")(handle)[:1]]


def _utilisation(handle: Any) -> Sequence[Call]:
    def call() -> Sequence[float]:
        rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
        return rates.gpu, rates.memory

    return [call]


def _memory(handle: Any) -> Sequence[Call]:
    def call(version: int | None) -> Sequence[float]:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=version)
        if not memory.total:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return memory.used / MIB, memory.total / MIB

    return [lambda: call(pynvml.nvmlMemory_v2), lambda: call(None)]


def _energy(handle: Any) -> Sequence[Call]:
    previous: int | None = None
    millijoules = 0

    def call() -> Sequence[float]:
        nonlocal previous, millijoules
        counter = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
        # The counter starts again when the driver is reloaded.
        if previous is not None and counter > previous:
            millijoules += counter - previous
        previous = counter
        return [millijoules / 1000]

    return [call]


def _pcie(handle: Any) -> Sequence[Call]:
    ways = (pynvml.NVML_PCIE_UTIL_RX_BYTES, pynvml.NVML_PCIE_UTIL_TX_BYTES)
    return [lambda: [pynvml.nvmlDeviceGetPcieThroughput(handle, way) / 1000 for way in ways]]


def _nvlink(handle: Any) -> Sequence[Call]:
    def rates_of(field_ids: Sequence[int], bytes_per_count: int) -> Call:
        previous: tuple[float, list[float]] | None = None

        def call() -> Sequence[float | None]:
            nonlocal previous
            counts = _fields(handle, *((field_id, _ALL_LINKS) for field_id in field_ids))
            before, previous = previous, (now := time.monotonic(), counts)
            if before is None:
                return None, None
            scale = bytes_per_count / 1e6 / (now - before[0])
            return [
                (new - old) * scale if new >= old else None
                for old, new in zip(before[1], counts, strict=True)
            ]

        return call

    return [rates_of(_NVLINK_KIB, 1024), rates_of(_NVLINK5_BYTES, 1)]


class Profiler:
    """The GPM figures of Hopper and later, which NVML works out from two successive samples."""

    names = ("smutil", "smocc", "mmaact", "dram")

    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        self._samples: list[Any] = []
        self._has_earlier = False

    def __call__(self) -> Sequence[float | None]:
        card = self._device.card
        if not self._samples:
            if not pynvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        had_earlier, self._has_earlier = self._has_earlier, False
        self._samples.reverse()
        if self._device.is_slice:
            pynvml.nvmlGpmMigSampleGet(card, self._device.mig_instance, self._samples[1])
        else:
            pynvml.nvmlGpmSampleGet(card, self._samples[1])
        self._has_earlier = True
        return self._between_samples() if had_earlier else [None] * len(self.names)

    def _between_samples(self) -> list[float | None]:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        query.sample1, query.sample2 = self._samples
        for metric, metric_id in zip(query.metrics, _GPM_METRICS, strict=False):
            metric.metricId = metric_id
        metrics = pynvml.nvmlGpmMetricsGet(query).metrics[: len(_GPM_METRICS)]
        return [metric.value if metric.nvmlReturn == pynvml.NVML_SUCCESS else None for metric in metrics]

    def close(self) -> None:
        while self._samples:
            pynvml.nvmlGpmSampleFree(self._samples.pop())


MEMORY = Reading(("fb", "fb_total"), _memory)

_CORE = pynvml.NVML_TEMPERATURE_GPU

EVERY_SAMPLE = (
    Reading(("sm", "mem"), _utilisation),
    MEMORY,
    Reading(("pwr",), _any_of(_one("PowerUsage", per=1000), _field(_INSTANT_POWER, 1000)), "once a card"),
    Reading(("energy",), _energy, "once a card"),
    Reading(("temp",), _any_of(_one("TemperatureV", _CORE), _one("Temperature", _CORE)), "card"),
    Reading(("pclk",), _any_of(_one("ClockInfo", pynvml.NVML_CLOCK_SM)), "card"),
    Reading(("mclk",), _any_of(_one("ClockInfo", pynvml.NVML_CLOCK_MEM)), "card"),
    Reading(
        ("throttle",),
        _any_of(_one("CurrentClocksEventReasons"), _one("CurrentClocksThrottleReasons")),
        "card",
    ),
)

# These change slowly, and each call takes driver locks that the job needs too.
EVERY_SECOND = (
    Reading(("pwr_limit",), _any_of(_one("EnforcedPowerLimit", per=1000)), "once a card"),
    Reading(("mtemp",), _any_of(_field(_MEMORY_TEMPERATURE)), "card"),
    Reading(("enc",), _engine("Encoder")),
    Reading(("dec",), _engine("Decoder")),
    Reading(("jpg",), _engine("Jpg")),
    Reading(("ofa",), _engine("Ofa")),
    Reading(("fan",), _any_of(_one("FanSpeed")), "card"),
)

# The driver watches the bus for 20 ms in each PCIe call.
PCIE = Reading(("rxpci", "txpci"), _pcie, "once a card")
NVLINK = Reading(("nvlrx", "nvltx"), _nvlink, "once a card")
