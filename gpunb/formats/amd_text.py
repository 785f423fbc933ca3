"""The tables, CSV and lists of `rocm-smi`, `hy-smi` and `amd-smi`."""

import re
from contextlib import suppress

from gpunb.formats import delimited
from gpunb.formats.amd_keys import add_sample, is_measurement, vendor_of
from gpunb.formats.cells import cannot_be_cut, index_in, is_placeholder, number_and_unit, value_or_nan
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser, check_width

_GPU_HEADINGS = ("gpu", "device", "dcu", "hcu")
_HEADING = re.compile(r"\[[^\]]*\]|\S+(?: OD\b| \([^)]*\))?")
_UNIT = r"(?:W|%|\S{0,2}C|MHz|[KMGT]?B|[MG]b/s|[nm]?s|mV)"
_CELL = re.compile(rf"\[[^\]]*\]|(?:\S+[,/] +)*\S+(?: {_UNIT}(?!\S))?")
_WITHOUT_UNIT = re.compile(r"[\d.]+")


class _AmdParser(Parser):
    vendor = "AMD"


class AmdTableParser(_AmdParser):
    """rocm-smi's concise table, and `amd-smi monitor` with its processes."""

    title = "rocm-smi or amd-smi table"
    _headings: list[re.Match[str]]

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        words = re.sub(r"\[.*?\]", "", line[:1000]).split()
        leading = [word.lower() for word in words[: 1 + (words[:1] == ["TIMESTAMP"])]]
        if not set(leading) & set(_GPU_HEADINGS) or any(
            word.islower() or word[0].isdigit() for word in words
        ):
            return False
        measured = sum(map(is_measurement, words))
        return measured >= 2 or (
            measured == 1 and line.isupper() and len(words) - len(leading) - words.count("XCP") == 1
        )

    def take(self, line: str) -> bool:
        if self.recognises(line, self.context) or re.match(r"\s*GPU\s+NAME\s+PID", line):
            self._headings = list(_HEADING.finditer(line))
            check_width(len(self._headings))
            self.sink.vendor = vendor_of(line)
            return True
        if not re.match(r"\s*\d+\s", line):
            return False
        row = self._row(line)
        if "pid" in row:
            name, fb = row.get("name", ""), value_or_nan(row.get("vram_mem", ""), "MiB")
            pid = index_in(row["pid"])
            self.sink.process(
                ProcessRow(index_in(row["gpu"]), pid, None if is_placeholder(name) else name, fb)
            )
            return True
        for key in filter(is_measurement, row):
            # These tables give every measurement its unit, so a bare number has lost its end.
            if _WITHOUT_UNIT.fullmatch(row[key]) and (key != "fan" or key == list(row)[-1]):
                return False
            number_and_unit(row[key])
        if usage := re.fullmatch(r"([\d.]+)/ *([\d.]+) (\w+)", row.get("vram_usage", "")):
            row |= {"vram_used": f"{usage[1]} {usage[3]}", "vram_total": f"{usage[2]} {usage[3]}"}
        if self.context.is_cut and not re.search(r"(?:[%WCcB]|Hz|N/A|/s|Normal)\s*$", line):
            return False
        gpu = index_in(next(row[key] for key in _GPU_HEADINGS if key in row))
        return add_sample(self.sink, gpu, row.items())

    def _row(self, line: str) -> dict[str, str]:
        cells = list(_CELL.finditer(line))
        names = [re.sub(r" \(.*", "", heading[0]).lower() for heading in self._headings]
        if len(cells) == len(names):
            return {name: cell[0] for name, cell in zip(names, cells, strict=True)}
        # An empty cell shifts the others, so each goes to the heading that it stands under.
        row = dict.fromkeys(names, "")
        for cell in cells:
            name = names[max(0, sum(heading.start() <= cell.start() + 2 for heading in self._headings) - 1)]
            row[name] = f"{row[name]} {cell[0]}".strip()
        if not row[names[-1]] or len(cells) < len(names) - 2:
            raise ValueError(line)
        return row

    def resembles_row(self, line: str) -> bool:
        return re.match(r"\s*\d+\s+(?:\d+\s|[\d.]+ ?(?:\S?[cC]|W)\b|N/A|\[0x|[\d.]*$)", line) is not None


class AmdCsvParser(_AmdParser):
    title = "rocm-smi or amd-smi CSV"
    _headings: list[str]
    _delimiter = ","
    _last_cell = ""

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        with suppress(ValueError):
            if (
                re.search(r"(?i)(?:^|[,;\t])[ \"]*(?:device|gpu)[ \"]*(?:[,;\t]|$)", line)
                and line.lstrip()[0] != "#"
            ):
                headings = delimited.split(line, delimited.delimiter_of(line))
                return any(
                    is_measurement(heading) and re.search(r"[_(]|gfx", heading) for heading in headings
                )
        return False

    def take(self, line: str) -> bool:
        if self.recognises(line, self.context):
            self._delimiter = delimited.delimiter_of(line)
            self._headings = delimited.trimmed(delimited.split(line.lower(), self._delimiter))
            check_width(len(self._headings))
            return True
        cells = delimited.trimmed(delimited.split(line, self._delimiter), len(self._headings))
        if self._delimiter != ",":
            cells = [re.sub(r"^(\d+),(\d+)$", r"\1.\2", cell) for cell in cells]
        row = dict(zip(self._headings, cells, strict=True))
        gpu = index_in(row.get("device", row.get("gpu", "")).lower().removeprefix("card"))
        is_whole = cells[-1] == self._last_cell != "" or cannot_be_cut(
            cells[-1], "%" if "%" in self._headings[-1] else ""
        )
        if self.context.is_cut and is_measurement(self._headings[-1]) and not is_whole:
            return False
        for key in filter(is_measurement, row):
            number_and_unit(row[key].strip("()"))
        self._last_cell = cells[-1]
        return add_sample(self.sink, gpu, row.items())

    def resembles_row(self, line: str) -> bool:
        return re.match(r"\s*\"?(?:card)?\d+\"?[,;\t]", line) is not None


class AmdListParser(_AmdParser):
    """`GPU[0] : GPU use (%): 5` from `rocm-smi --showuse`, and the indented text of `amd-smi metric`."""

    title = "rocm-smi or amd-smi list"
    _ROCM = re.compile(r"\s*[GDH][PC]U\[(\d{1,6})\]\s*: (.+?):\s+(\S.*?)\s*")
    _HEAD = re.compile(r"\s*GPU: (\d{1,6})\s*")
    _ENTRY = re.compile(r"(\s+)([A-Z][A-Z_0-9]*):\s*(.*?)\s*")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sink.is_confirmed = False
        self._found: dict[int, dict[str, str]] = {}
        self._stamp = context.stamp
        self._gpu: int | None = None
        self._sections: list[tuple[int, str]] = []

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        entry = cls._ROCM.fullmatch(line)
        return bool(cls._HEAD.fullmatch(line) or (entry and is_measurement(entry[2])))

    def take(self, line: str) -> bool:
        if self.context.is_cut:
            return False
        if entry := self._ROCM.fullmatch(line):
            key, text = entry[2], entry[3]
            if clock := re.fullmatch(r"\w+:? \((\d+Mhz)\)", text):
                key, text = key.replace("level", "speed"), clock[1]
            if is_measurement(key) and key in self._found.get(int(entry[1]), ()):
                self._release()
            self._entries(int(entry[1]))[key] = text
        elif head := self._HEAD.fullmatch(line):
            self._release()
            self._gpu, self._sections = int(head[1]), []
        elif self._gpu is not None and (entry := self._ENTRY.fullmatch(line)):
            self._sections = [(depth, name) for depth, name in self._sections if depth < len(entry[1])]
            if not entry[3]:
                self._sections.append((len(entry[1]), entry[2]))
            elif not any(name == "PROCESS_INFO" for _, name in self._sections):
                self._entries(self._gpu)[".".join([*(name for _, name in self._sections[-1:]), entry[2]])] = (
                    entry[3]
                )
        else:
            if "End of" in line:
                self._release()
            return False
        return True

    def _entries(self, gpu: int) -> dict[str, str]:
        if not self._found:
            self._stamp = self.context.stamp
        return self._found.setdefault(gpu, {})

    def _release(self) -> None:
        # By now the next sample's `date` line may have been read.
        if self._stamp is self.context.stamp:
            self._stamp = None
        for gpu, entries in self._found.items():
            add_sample(self.sink, gpu, entries.items(), self._stamp)
        self._found = {}

    def pause(self) -> None:
        self._release()

    def finish(self) -> None:
        self._release()


class AmdOverviewParser(_AmdParser):
    """The boxed table of a bare `amd-smi`, with two lines a GPU."""

    title = "amd-smi"
    _VALUE = r"(N/A|[\d.]+(?: \S+)?)"
    _FIRST = re.compile(
        rf"\s*\| \S+:\S+\s+(.*?)\s*\|\s*{_VALUE}\s+{_VALUE}\s+\S+\s+(N/A|[\d.]+)(?:/(\S+) W)?\s*\|\s*"
    )
    _SECOND = re.compile(
        rf"\s*\|\s*(\d{{1,6}})\s[^|]*\|\s*{_VALUE}\s+{_VALUE}\s+(N/A|[\d.]+)(?:/(\S+) MB)?\s*\|\s*"
    )
    _PROCESS = re.compile(
        r"\s*\|\s*(\d{1,6})\s+(\d{1,10})\s+(.*?)\s+(?:[\d.]+ \w*B|N/A)\s+([\d.]+ \w*B|N/A)\s[^|]*\|\s*"
    )
    _first: tuple[str, ...] = ()

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return "GPU-Name" in line and "Mem-Uti" in line

    def take(self, line: str) -> bool:
        if first := self._FIRST.fullmatch(line):
            self._first = first.groups("")
        elif self._first and (second := self._SECOND.fullmatch(line)):
            keys = (
                "market_name",
                "mem%",
                "temp",
                "power",
                "pwr_cap",
                "gfx%",
                "fan",
                "vram_used",
                "vram_total",
            )
            add_sample(self.sink, int(second[1]), zip(keys, self._first + second.groups("")[1:], strict=True))
            self._first = ()
        elif process := self._PROCESS.fullmatch(line):
            name = None if is_placeholder(process[3]) else process[3]
            self.sink.process(
                ProcessRow(int(process[1]), int(process[2]), name, value_or_nan(process[4], "MiB"))
            )
        else:
            return self.recognises(line, self.context)
        return True

    def resembles_row(self, line: str) -> bool:
        if is_row := re.match(r"\s*\|\s*\d+\s", line) is not None:
            self._first = ()
        return is_row
