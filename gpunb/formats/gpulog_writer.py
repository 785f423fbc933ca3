"""gpunb's own log, as text. docs/log-format.md describes it; gpulog_reader.py reads it."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import repeat

from gpunb.formats.model import Device, RunInfo
from gpunb.measurements import describe

FORMAT_VERSION = 1
SIGNATURE = "#gpunb "
SUFFIX = ".gpulog"


def record_line(kind: str, content: object) -> str:
    # JSON's ASCII escapes keep a user's text on its line and away from the terminal that tails the log.
    return f"#{kind} {json.dumps(content, separators=(',', ':'))}\n"


def opening_lines(info: RunInfo, devices: Iterable[Device]) -> str:
    lines = [f"{SIGNATURE}{FORMAT_VERSION}\n", record_line("run", asdict(info))]
    return "".join(lines + [record_line("device", asdict(device)) for device in devices])


def stamp(milliseconds: int) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y%m%d %H:%M:%S', time.gmtime(seconds))}.{fraction:03}"


def unit_word(unit: str) -> str:
    return unit.replace("°", "").replace(" ", "_") or "-"


class Layout:
    """Right-aligned columns of fixed width: easy on the eye, and quick to read back."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._names_text = self._units_text = self._template = ""
        for measurement in map(describe, names):
            unit = unit_word(measurement.unit)
            number_width = measurement.digits + measurement.decimals + bool(measurement.decimals)
            width = max(len(measurement.name), len(unit), number_width)
            self._names_text += f" {measurement.name:>{width}}"
            self._units_text += f" {unit:>{width}}"
            self._template += f" %{width}.{measurement.decimals}f"

    def sample_header(self) -> str:
        return f"#Date     Time         gpu{self._names_text}\n#YYYYMMDD HH:MM:SS.UTC Idx{self._units_text}\n"

    def host_header(self) -> str:
        return f"#host-columns{self._names_text}\n#host-units  {self._units_text}\n"

    def sample_line(self, when: str, gpu: int, values: Mapping[str, float]) -> str:
        return f" {when} {gpu:3}{self._cells(values)}\n"

    def host_line(self, when: str, values: Mapping[str, float]) -> str:
        return f"#host {when}{self._cells(values)}\n"

    def _cells(self, values: Mapping[str, float]) -> str:
        text = self._template % tuple(map(values.get, self.names, repeat(math.nan)))
        return text.replace("-inf", "   -").replace("inf", "  -").replace("nan", "  -")
