"""Huawei's `npu-smi info`, with two lines a chip, and `npu-smi info watch`."""

import math
import re

from gpunb.formats.cells import cannot_be_cut, index_in, value_in
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser

_VENDOR = "Huawei"
_VALUE = re.compile(r"(\d+) */ *(\d+)|\S+")
_HEADING = re.compile(r"([A-Za-z][\w -]*?)\((\w+|%)\)")
_WATCHED = {
    "pwr": ("pwr", "W"),
    "temp": ("temp", "°C"),
    "ai core": ("sm", "%"),
    "npu util": ("npu_util", "%"),
    "memory": ("fb_pct", "%"),
    "memory bw": ("mem", "%"),
}


class _ChipParser(Parser):
    vendor = _VENDOR

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._gpus: dict[tuple[int, int], int] = {}

    def _gpu(self, card: int, chip: int, wanted: int | None = None) -> int:
        """Number a chip: by the table's own device number, else by its card, unless that number is taken."""
        if (card, chip) not in self._gpus:
            gpu = card if wanted is None else wanted
            self._gpus[card, chip] = max(self._gpus.values()) + 1 if gpu in self._gpus.values() else gpu
            self.sink.device(self._gpus[card, chip]).vendor_index = card
            self.sink.log.identities[f"{card}/{chip}"] = self._gpus[card, chip]
        return self._gpus[card, chip]


class NpuTableParser(_ChipParser):
    title = "npu-smi info"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._upper_headings: list[str] = []
        self._lower_headings: list[str] = []
        self._upper: tuple[list[str], dict[str, re.Match[str]]] | None = None
        self._is_in_processes = False
        self._driver: str | None = None

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return re.match(r"\s*\|\s*(?:npu-smi\s+\S+\s+Version|NPU\s.*Health.*Power\(W\))", line) is not None

    def take(self, line: str) -> bool:
        line = line.strip()
        if len(line) < 2 or not line.startswith("|") or not line.endswith("|"):
            return False
        cells = [cell.strip() for cell in line[1:-1].split("|")]
        if version := re.match(r"npu-smi.*Version: (\S+)", cells[0]):
            self._driver = version[1]
        elif "Power(W)" in cells[-1]:
            self._upper_headings, self._upper, self._is_in_processes = _headings(cells[-1]), None, False
        elif "Bus-Id" in cells:
            self._lower_headings = _headings(cells[-1])
        elif "Process id" in cells:
            self._is_in_processes = True
        elif self._is_in_processes:
            return self._take_process(cells)
        elif len(cells) < 3:
            return False
        elif re.fullmatch(r"[0-9A-Fa-f:.]{7,}|NA", cells[-2]):
            return self._take_lower(cells)
        else:
            self._upper = None
            self._upper = " ".join(cells[:-2]).split(), _values(self._upper_headings, cells[-1])
        return True

    def _take_lower(self, cells: list[str]) -> bool:
        upper, self._upper = self._upper, None
        if upper is None or not upper[0]:
            return False
        (card, *model), found = upper[0], upper[1] | _values(self._lower_headings, cells[-1])
        chip, *device_number = map(index_in, " ".join(cells[:-2]).split() or ["0"])
        values = {
            name: _number(found[heading][0], unit)
            for heading, name, unit in (
                ("power", "pwr", "W"),
                ("temp", "temp", "°C"),
                ("npu util", "sm", "%"),
                ("aicore", "sm", "%"),
            )
            if heading in found
        }
        # Where a chip has HBM, that is the memory that a model fills.
        for heading in ("memory-usage", "hbm-usage"):
            if (usage := found.get(heading)) and int(usage[2] or 0):
                values |= {"fb": float(usage[1]), "fb_total": float(usage[2])}
        gpu = self._gpu(index_in(card), chip, next(iter(device_number), None))
        device = self.sink.device(gpu)
        device.name, device.driver = " ".join(model) or None, self._driver
        self.sink.sample(gpu, values)
        return True

    def _take_process(self, cells: list[str]) -> bool:
        if len(cells) >= 4:
            card, chip = [*map(index_in, cells[0].split()), 0, 0][:2]
            fb = _number(cells[3], "MiB")
            self.sink.process(
                ProcessRow(self._gpus.get((card, chip)), index_in(cells[1]), cells[2] or None, fb)
            )
        return len(cells) >= 4

    def resembles_row(self, line: str) -> bool:
        return not self._is_in_processes and re.match(r"\s*\|[\s|]*\d", line) is not None


class NpuWatchParser(_ChipParser):
    title = "npu-smi info watch"
    _names: list[str]

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return line.lstrip().startswith("NpuID(Idx)")

    def take(self, line: str) -> bool:
        if self.recognises(line, self.context):
            self._names = _headings(line)
            return True
        row = dict(zip(self._names, line.split(), strict=True))
        if not row or (self.context.is_cut and not (line[-1] == " " or cannot_be_cut(line.split()[-1], "%"))):
            return False
        card, chip = index_in(row.pop("npuid")), index_in(row.pop("chipid", "0"))
        values = {}
        for heading, cell in row.items():
            name, unit = _WATCHED.get(heading, (heading.replace(" ", "_"), "%"))
            values[name], self.sink.log.units[name] = _number(cell, unit), unit
        self.sink.sample(self._gpu(card, chip), values)
        return True

    def resembles_row(self, line: str) -> bool:
        return re.match(r"\s*\d+(?:\s+[\d.]|\s*$)", line) is not None


def _headings(text: str) -> list[str]:
    return [match[1].lower() for match in _HEADING.finditer(text)]


def _values(headings: list[str], text: str) -> dict[str, re.Match[str]]:
    return dict(zip(headings, _VALUE.finditer(text), strict=True))


def _number(text: str, unit: str) -> float:
    return math.nan if text == "NA" else value_in(text, unit)
