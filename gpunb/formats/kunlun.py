"""Kunlun's `xpu-smi`: the rows of `-m`, the K200's table, and the P800's table in nvidia-smi's style."""

import math
import re
import shlex

from gpunb.formats.cells import index_in, value_in, value_or_nan
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser

_BUS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_USAGE = re.compile(r"(\d+) ?(?:MiB)? */ *(\d+) ?Mi?B")
# No board draws this many watts, nor this few milliwatts.
_MILLIWATTS_FROM = 2000


class _KunlunParser(Parser):
    vendor = "Kunlun"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._first_die: dict[str, int] = {}
        self._driver: str | None = None

    def _add(self, gpu: int, bus: str, model: str, values: dict[str, float]) -> bool:
        if self._first_die.setdefault(bus, gpu) != gpu:
            values["pwr"] = math.nan
            self.sink.log.note("A board's power stands on its first die only, so that sums count it once.")
        device = self.sink.device(gpu)
        device.name, device.driver = model, self._driver
        self.sink.sample(gpu, values)
        return True


class KunlunRowParser(_KunlunParser):
    title = "xpu-smi -m"
    _ROW = re.compile(rf"\s*{_BUS} \d+ \d+ \S+(?: (?:\d+|N/A)){{16}} \S+ \S")

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return cls._ROW.match(line) is not None

    def take(self, line: str) -> bool:
        if (
            not self._ROW.match(line)
            or len(cells := shlex.split(line)) < 23
            or len(re.findall(_BUS, line)) > 1
        ):
            return False
        places = {"temp": 4, "mtemp": 6, "pwr": 8, "pclk": 9, "fb": 17, "fb_total": 18, "sm": 19}
        values = {name: value_in(cells[place], "") for name, place in places.items()}
        values["mtemp"] = values["mtemp"] or math.nan  # A P800 has no such sensor, and prints 0.
        if values["pwr"] >= _MILLIWATTS_FROM:
            values["pwr"] /= 1000
        return self._add(index_in(cells[2]), cells[0], cells[21], values)

    def resembles_row(self, line: str) -> bool:
        return re.match(r"\s*[0-9A-Fa-f]{4,8}:", line) is not None


class KunlunTableParser(_KunlunParser):
    title = "xpu-smi"
    _FIRST = re.compile(rf"\s*\|\s*(\d{{1,6}})\s+(.*?)\s+\S+\s*\|\s*({_BUS})[^|]*\|[^|]*\|\s*")
    _SECOND = re.compile(r"\s*\|\s*\S+\s+(\S+)\s+\S+\s+(\S+) */ *(\S+)\s*\|([^|]*)\|\s*(\S+)[^|]*\|\s*")
    _PROCESS = re.compile(r"\s*\|\s*(\d{1,6})\s+\S+\s+\S+\s+(\d{1,10})\s+[CG+]+\s+(.*?)\s+(\S+)\s*\|\s*")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._headings: list[str] = []
        self._first: re.Match[str] | None = None

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return (
            re.match(r"\s*\|\s*(?:DevID .*UseRate|XPU-SMI .*XPU-RT|XPU\s+Name\s+Persistence)", line)
            is not None
        )

    def take(self, line: str) -> bool:
        if not line.lstrip().startswith("|") or not line.rstrip().endswith("|"):
            return False
        cells = [cell.strip() for cell in line.strip()[1:-1].split("|")]
        if driver := re.search(r"Driver Version: (\S+)", line):
            self._driver = driver[1]
        elif cells[0] == "DevID":
            self._headings = cells
        elif self._headings:
            return self._take_wide(dict(zip(self._headings, cells, strict=True)))
        elif first := self._FIRST.fullmatch(line):
            self._first = first
        elif (second := self._SECOND.fullmatch(line)) and (first := self._first):
            self._first = None
            values = {
                "temp": value_in(second[1], "°C"),
                "pwr": value_in(second[2], "W"),
                "pwr_limit": value_in(second[3], "W"),
                "sm": value_in(second[5], "%"),
            }
            self._add(int(first[1]), first[3], first[2], values | _memory(second[4]))
        elif process := self._PROCESS.fullmatch(line):
            fb = value_or_nan(process[4], "MiB")
            self.sink.process(ProcessRow(int(process[1]), int(process[2]), process[3], fb))
        else:
            return self.recognises(line, self.context)
        return True

    def _take_wide(self, row: dict[str, str]) -> bool:
        gpu = index_in(row["DevID"])
        if "PID" in row:
            fb = value_or_nan(row.get("Memory", ""), "MiB")
            self.sink.process(ProcessRow(gpu, index_in(row["PID"]), row.get("Command"), fb))
        elif "UseRate" in row:
            names = {"UseRate": ("sm", "%"), "Power(W)": ("pwr", "W"), "Temp": ("temp", "°C")}
            values = {name: value_in(row[key], unit) for key, (name, unit) in names.items() if key in row}
            values["pclk"] = value_or_nan(row.get("Freq(MHz)", "").partition(",")[0], "MHz")
            values |= _memory(row.get("Memory", ""))
            self._add(gpu, row.get("PCI Addr", row["DevID"]), row.get("Model", ""), values)
        return True

    def resembles_row(self, line: str) -> bool:
        is_row = re.match(r"\s*\|\s*(?:\d+\s|N/A\s)", line) is not None
        if is_row:
            self._first = None
        return is_row


def _memory(text: str) -> dict[str, float]:
    usage = _USAGE.search(text)
    return {"fb": float(usage[1]), "fb_total": float(usage[2])} if usage else {}
