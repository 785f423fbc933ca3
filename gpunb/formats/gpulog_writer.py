"""gpunb's own log, as text. docs/log-format.md describes it; gpulog_reader.py reads it."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import repeat

from gpunb.formats.model import Device, RunInfo
from gpunb.measurements import describe

FORMAT_VERSION = 1
SIGNATURE = "#gpunb "
SUFFIX = ".gpulog"
_as_json = json.JSONEncoder(separators=(",", ":")).encode


def record_line(kind: str, content: object) -> str:
    # JSON's ASCII escapes keep a user's text on its line and away from the terminal that tails the log.
    return f"#{kind} {_as_json(content)}\n"


def opening_lines(info: RunInfo, devices: Iterable[Device]) -> str:
    lines = [f"{SIGNATURE}{FORMAT_VERSION}\n", record_line("run", asdict(info))]
    return "".join(lines + [record_line("device", asdict(device)) for device in devices])


def stamp(milliseconds: int) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{_minute_stamp(minutes)}:{rest // 1000:02}.{rest % 1000:03}"


@lru_cache(maxsize=4)
def _minute_stamp(minutes: int) -> str:
    return time.strftime("%Y%m%d %H:%M", time.gmtime(60 * minutes))


def unit_word(unit: str) -> str:
    return unit.replace("°", "").replace(" ", "_") or "-"


class Layout:
    """Right-aligned columns of fixed width: easy on the eye, and quick to read back."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._names_text = self._units_text = ""
        templates = []
        for measurement in map(describe, names):
            unit = unit_word(measurement.unit)
            number_width = measurement.digits + measurement.decimals + bool(measurement.decimals)
            width = max(len(measurement.name), len(unit), number_width)
            self._names_text += f" {measurement.name:>{width}}"
            self._units_text += f" {unit:>{width}}"
            templates.append(f" %{width}.{measurement.decimals}f")
        # The later columns are read once a second, so their text mostly serves again.
        self._split = len(templates) // 2
        self._head, self._tail = "".join(templates[: self._split]), "".join(templates[self._split :])
        self._last_tails: dict[int | None, tuple[tuple[float, ...], str]] = {}

    def sample_header(self) -> str:
        return f"#Date     Time         gpu{self._names_text}\n#YYYYMMDD HH:MM:SS.UTC Idx{self._units_text}\n"

    def host_header(self) -> str:
        return f"#host-columns{self._names_text}\n#host-units  {self._units_text}\n"

    def sample_line(self, when: str, gpu: int, values: Mapping[str, float]) -> str:
        return f" {when} {gpu:3}{self._cells(gpu, values)}\n"

    def host_line(self, when: str, values: Mapping[str, float]) -> str:
        return f"#host {when}{self._cells(None, values)}\n"

    def _cells(self, gpu: int | None, values: Mapping[str, float]) -> str:
        numbers = tuple(map(values.get, self.names, repeat(math.nan)))
        tail, last = numbers[self._split :], self._last_tails.get(gpu)
        if last is None or last[0] != tail:
            last = self._last_tails[gpu] = tail, _dashed(self._tail % tail)
        return _dashed(self._head % numbers[: self._split]) + last[1]


def _dashed(text: str) -> str:
    return text.replace("-inf", "   -").replace("inf", "  -").replace("nan", "  -") if "n" in text else text
