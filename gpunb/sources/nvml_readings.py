"""Each NVML reading: the measurements that it gives, in the catalogue's units, and the calls that get it."""

import time
from collections.abc import Callable, Sequence
from ctypes import byref, c_uint, c_uint64
from typing import Any, Literal, NamedTuple

import pynvml
from pynvml import NVMLError

from gpunb.measurements import MIB
from gpunb.sources.nvml_calls import bind, bind_fields, plain
from gpunb.sources.nvml_devices import NvmlDevice

Values = dict[str, float]
Call = Callable[[Values], None]
"""Adds its measurements to one device's values, or raises."""
Way = Callable[[Any, str], Call]
"""Makes a call from a device's handle and the name of the first measurement."""

ENERGY_ZERO = "energy_zero"
"""Comes with the first reading of `energy`."""

# Ids from nvml.h, since older pynvml releases lack some of the names.
_MEMORY_TEMPERATURE, _INSTANT_POWER = 82, 186
_NVLINK_KIB, _NVLINK5_BYTES = (139, 138), (204, 202)
_ALL_LINKS = 0xFFFFFFFF
_GPM_METRICS = (2, 3, 5, 10)


class Reading(NamedTuple):
    names: tuple[str, ...]
    ways: Sequence[Way]
    """Best first; later ones serve older drivers."""
    scope: Literal["device", "card", "once a card"] = "device"
    """Under MIG, what belongs to the card. Power is given once, so that sums over slices stay right."""

    def calls(self, handle: Any) -> list[Call]:
        return [way(handle, self.names[0]) for way in self.ways]


def _number(
    function: str, *arguments: int, per: int = 1, kind: Any = c_uint, gives_period: bool = False
) -> Way:
    def way(handle: Any, name: str) -> Call:
        number = kind()
        fill = bind(function, handle, *arguments, byref(number), *[byref(c_uint())] * gives_period)

        def call(values: Values) -> None:
            if code := fill():
                raise NVMLError(code)
            values[name] = number.value / per

        return call

    return way


def _field(field_id: int, per: int = 1) -> Way:
    def way(handle: Any, name: str) -> Call:
        read = bind_fields(handle, field_id)
        return lambda values: values.update({name: read()[0] / per})

    return way


def _utilisation(handle: Any, _: str) -> Call:
    rates = plain(pynvml.c_nvmlUtilization_t)()
    fill = bind("UtilizationRates", handle, byref(rates))

    def call(values: Values) -> None:
        if code := fill():
            raise NVMLError(code)
        values["sm"], values["mem"] = rates.gpu, rates.memory

    return call


def _memory(function: str, structure: Any, **fields: int) -> Way:
    def way(handle: Any, _: str) -> Call:
        memory = plain(structure)(**fields)
        fill = bind(function, handle, byref(memory))

        def call(values: Values) -> None:
            if (code := fill()) or not memory.total:
                raise NVMLError(code or pynvml.NVML_ERROR_NOT_SUPPORTED)
            values["fb"], values["fb_total"] = memory.used / MIB, memory.total / MIB

        return call

    return way


def _temperature(handle: Any, name: str) -> Call:
    if not hasattr(pynvml, "c_nvmlTemperature_v1_t"):
        return _number("Temperature", pynvml.NVML_TEMPERATURE_GPU)(handle, name)
    query = plain(pynvml.c_nvmlTemperature_v1_t)(pynvml.nvmlTemperature_v1, pynvml.NVML_TEMPERATURE_GPU)
    fill = bind("TemperatureV", handle, byref(query))

    def call(values: Values) -> None:
        if code := fill():
            raise NVMLError(code)
        values[name] = query.temperature

    return call


def _energy(handle: Any, name: str) -> Call:
    counter = c_uint64()
    fill = bind("TotalEnergyConsumption", handle, byref(counter))
    previous: int | None = None
    millijoules = 0

    def call(values: Values) -> None:
        nonlocal previous, millijoules
        if code := fill():
            raise NVMLError(code)
        count = counter.value
        if previous is None:
            values[ENERGY_ZERO] = count / 1000
        elif count > previous:  # The counter starts again when the driver is reloaded.
            millijoules += count - previous
        previous, values[name] = count, millijoules / 1000

    return call


def _pcie(handle: Any, _: str) -> Call:
    received = _number("PcieThroughput", pynvml.NVML_PCIE_UTIL_RX_BYTES, per=1000)(handle, "rxpci")
    sent = _number("PcieThroughput", pynvml.NVML_PCIE_UTIL_TX_BYTES, per=1000)(handle, "txpci")

    def call(values: Values) -> None:
        received(values)
        sent(values)

    return call


def _nvlink(field_ids: Sequence[int], bytes_per_count: int) -> Way:
    def way(handle: Any, _: str) -> Call:
        read = bind_fields(handle, *field_ids, scope=_ALL_LINKS)
        previous: tuple[float, list[float]] | None = None

        def call(values: Values) -> None:
            nonlocal previous
            counts = read()
            before, previous = previous, (now := time.monotonic(), counts)
            if before:
                for name, old, new in zip(NVLINK.names, before[1], counts, strict=True):
                    if new >= old:
                        values[name] = (new - old) * bytes_per_count / 1e6 / (now - before[0])

        return call

    return way


class Profiler:
    """The GPM figures of Hopper and later, which NVML works out from two successive samples."""

    names = ("smutil", "smocc", "mmaact", "dram")

    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        self._samples: list[Any] = []
        self._has_earlier = False

    def __call__(self, values: Values) -> None:
        card = self._device.card
        if not self._samples:
            if not pynvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
                raise NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        had_earlier, self._has_earlier = self._has_earlier, False
        self._samples.reverse()
        if self._device.is_slice:
            pynvml.nvmlGpmMigSampleGet(card, self._device.mig_instance, self._samples[1])
        else:
            pynvml.nvmlGpmSampleGet(card, self._samples[1])
        self._has_earlier = True
        if had_earlier:
            values.update(self._between_samples())

    def _between_samples(self) -> Values:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        query.sample1, query.sample2 = self._samples
        metrics = query.metrics[: len(_GPM_METRICS)]
        for metric, metric_id in zip(metrics, _GPM_METRICS, strict=True):
            metric.metricId = metric_id
        pynvml.nvmlGpmMetricsGet(query)
        named = zip(self.names, metrics, strict=True)
        return {name: metric.value for name, metric in named if metric.nvmlReturn == pynvml.NVML_SUCCESS}

    def close(self) -> None:
        while self._samples:
            pynvml.nvmlGpmSampleFree(self._samples.pop())


MEMORY = Reading(
    ("fb", "fb_total"),
    [
        _memory("MemoryInfo_v2", pynvml.c_nvmlMemory_v2_t, version=pynvml.nvmlMemory_v2),
        _memory("MemoryInfo", pynvml.c_nvmlMemory_t),
    ],
)

EVERY_SAMPLE = (
    Reading(("sm", "mem"), [_utilisation]),
    MEMORY,
    Reading(("pwr",), [_number("PowerUsage", per=1000), _field(_INSTANT_POWER, 1000)], "once a card"),
    Reading(("energy",), [_energy], "once a card"),
    Reading(("temp",), [_temperature, _number("Temperature", pynvml.NVML_TEMPERATURE_GPU)], "card"),
    Reading(("pclk",), [_number("ClockInfo", pynvml.NVML_CLOCK_SM)], "card"),
    Reading(("mclk",), [_number("ClockInfo", pynvml.NVML_CLOCK_MEM)], "card"),
    Reading(
        ("throttle",),
        [_number(f"CurrentClocks{word}Reasons", kind=c_uint64) for word in ("Event", "Throttle")],
        "card",
    ),
)

# These change slowly, and each call takes driver locks that the job needs too.
EVERY_SECOND = (
    Reading(("pwr_limit",), [_number("EnforcedPowerLimit", per=1000)], "once a card"),
    Reading(("mtemp",), [_field(_MEMORY_TEMPERATURE)], "card"),
    Reading(("enc",), [_number("EncoderUtilization", gives_period=True)]),
    Reading(("dec",), [_number("DecoderUtilization", gives_period=True)]),
    Reading(("jpg",), [_number("JpgUtilization", gives_period=True)]),
    Reading(("ofa",), [_number("OfaUtilization", gives_period=True)]),
    Reading(("fan",), [_number("FanSpeed")], "card"),
)

# The driver watches the bus for 20 ms in each PCIe call.
PCIE = Reading(("rxpci", "txpci"), [_pcie], "once a card")
NVLINK = Reading(("nvlrx", "nvltx"), [_nvlink(_NVLINK_KIB, 1024), _nvlink(_NVLINK5_BYTES, 1)], "once a card")

CARD_NAMES = tuple(
    name
    for reading in (*EVERY_SAMPLE, *EVERY_SECOND, PCIE, NVLINK)
    if reading.scope == "once a card"
    for name in reading.names
)
