"""The fields of `nvidia-smi --query-gpu` and `--query-compute-apps`, and what each becomes."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from gpunb.formats.cells import factor, is_placeholder, number_and_unit
from gpunb.measurements import CATALOGUE

if TYPE_CHECKING:
    from gpunb.formats.blocks import Columns

# Keys are lower case, with a dot for each underscore: PaddlePaddle writes utilization_gpu.
_MEASUREMENTS = {
    "utilization.gpu": "sm",
    "utilization.memory": "mem",
    "utilization.encoder": "enc",
    "utilization.decoder": "dec",
    "utilization.jpeg": "jpg",
    "utilization.ofa": "ofa",
    "memory.used": "fb",
    "memory.total": "fb_total",
    "power.draw": "pwr",
    "enforced.power.limit": "pwr_limit",
    "temperature.gpu": "temp",
    "temperature.memory": "mtemp",
    "clocks.current.sm": "pclk",
    "clocks.sm": "pclk",
    "clocks.current.memory": "mclk",
    "clocks.mem": "mclk",
    "fan.speed": "fan",
    "clocks.event.reasons.active": "throttle",
}
# These keep their own names, and fill in for a measurement that the log lacks; best first.
_STAND_INS = {
    "pwr": ("power.draw.instant", "power.draw.average"),
    "pwr_limit": ("power.limit",),
    "pclk": ("clocks.current.graphics", "clocks.gr"),
}
_THROTTLE_BITS = {
    "gpu.idle": 0x1,
    "applications.clocks.setting": 0x2,
    "sw.power.cap": 0x4,
    "hw.slowdown": 0x8,
    "sync.boost": 0x10,
    "sw.thermal.slowdown": 0x20,
    "hw.thermal.slowdown": 0x40,
    "hw.power.brake.slowdown": 0x80,
}
_ROLES = {
    "timestamp": "time",
    "index": "index",
    "hostname": "host",
    "uuid": "uuid",
    "gpu.uuid": "uuid",
    "pci.bus.id": "bus",
    "gpu.bus.id": "bus",
    "serial": "serial",
    "gpu.serial": "serial",
    "name": "name",
    "gpu.name": "name",
    "driver.version": "driver",
    "pid": "pid",
    "process.name": "process",
    "used.memory": "process_memory",
    "used.gpu.memory": "process_memory",
}
# People write headers of their own. These roles hold only if the first row bears them out.
_LIKELY_ROLES = {
    "time": "time",
    "datetime": "time",
    "date": "date",
    "gpu": "index",
    "gpu.id": "index",
    "gpu.index": "index",
}
_DESCRIPTIVE = re.compile(
    r"row\.number|count|compute\.(?:cap|mode)|vbios\..*|(?:pci|inforom|vgpu|platform|fabric|display|driver|gom|gsp)\..*"
    r"|.*\bmode\b.*|clocks\.event\.reasons\.supported|accounting\..*"
)
_NVIDIA_FAMILY = re.compile(
    r"pstate|(?:utilization|memory|power|temperature|clocks|ecc|pcie|encoder|fan)\.[a-z].*"
)
_FAMILY_UNITS = {"memory": "MiB", "power": "W", "clocks": "MHz", "temperature": "°C"}
_HEADING = re.compile(r"([a-z][\w. -]{0,120}?) ?(?:[\[(]([^\])]{1,10})[\])])?", re.IGNORECASE | re.ASCII)
_WORDS = {"active": 1.0, "not active": 0.0}
_CEILINGS = {"%": 100, "°C": 200, "W": 20_000, "MHz": 100_000, "MiB": 10_000_000}


def _key(name: str) -> str:
    return re.sub(r"[_ ]", ".", name.lower()).replace("clocks.throttle.", "clocks.event.")


class Field:
    """One column. Its `role` is "value" for a number to keep, and "text" for what is skipped."""

    def __init__(self, heading: str, decimal_comma: bool = False) -> None:
        match = _HEADING.fullmatch(heading)
        if not match:
            raise ValueError(heading)
        key, self.written_unit = _key(match[1]), match[2] or ""
        self.role = _ROLES.get(key) or ("text" if _DESCRIPTIVE.fullmatch(key) else "value")
        self.likely_role = None if self.written_unit else _LIKELY_ROLES.get(key)
        self.is_nvidias = key in _MEASUREMENTS or _NVIDIA_FAMILY.fullmatch(key) is not None
        self.is_known = self.is_nvidias or self.role != "value"
        own_name = key if key.startswith(("memory.", "power.draw")) else match[1].lower().replace(" ", "_")
        self.name = _MEASUREMENTS.get(key) or ("elapsed_" if key == "elapsed" else own_name)
        family = "memory" if self.role == "process_memory" else key.partition(".")[0]
        if key in _MEASUREMENTS:
            self.unit = CATALOGUE[self.name].unit
        elif self.written_unit or not self.is_known or re.search(r"reasons|management|smoothing", key):
            self.unit = self.written_unit
        else:
            self.unit = _FAMILY_UNITS.get(family, "")
        self.prints_unit = self.unit not in ("", "°C", "bits") and self.is_known
        self._is_strict = key in _MEASUREMENTS or self.prints_unit
        self._decimal_comma = decimal_comma

    def read(self, cell: str) -> float:
        """Return a cell's value. One that no driver would print there is a ValueError."""
        try:
            return self._number(cell)
        except ValueError:
            if self._is_strict:
                raise
            return math.nan

    def _number(self, cell: str) -> float:
        lowered = cell.lower()
        if self.name == "throttle":
            if is_placeholder(cell):
                return math.nan
            if not re.fullmatch(r"0x[0-9a-f]{16}|0x[1-9a-f][0-9a-f]{0,3}|0x0|[0-9]{1,4}", lowered):
                raise ValueError(cell)
            return int(lowered, 0)
        if lowered in _WORDS and not self._is_strict:
            return _WORDS[lowered]
        if self.name == "pstate":
            cell = lowered.removeprefix("p")
        number, unit = number_and_unit(
            cell,
            self._decimal_comma or (self.unit == "W" and not cell.startswith("1,")),
            whole=self.unit in ("MiB", "MHz"),
        )
        scale = factor(unit or self.written_unit, self.unit) if self.unit else 1
        ceiling = 255 if self.name == "fan" else _CEILINGS.get(self.unit, math.inf)
        if scale is None or (self._is_strict and abs(number * scale) > ceiling):
            raise ValueError(cell)
        return number * scale


def derive(columns: Columns) -> None:
    import numpy as np

    for name, stand_ins in _STAND_INS.items():
        for values in (columns[other] for other in stand_ins if other in columns):
            columns[name] = (
                np.where(np.isnan(columns[name]), values, columns[name]) if name in columns else values
            )
    reasons = {_key(name).removeprefix("clocks.event.reasons."): values for name, values in columns.items()}
    bits = np.array([reasons[reason] * bit for reason, bit in _THROTTLE_BITS.items() if reason in reasons])
    if len(bits) and "throttle" not in columns:
        columns["throttle"] = np.where(np.isnan(bits).all(axis=0), np.nan, np.nansum(bits, axis=0))
