"""The CSV of `nvidia-smi --query-gpu` and `--query-compute-apps`, and PaddlePaddle's gpu.log, which holds both."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpunb.formats import delimited
from gpunb.formats.cells import cannot_be_cut, index_in
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser, Sink, check_width
from gpunb.formats.positions import Positions, Unplaced
from gpunb.formats.query_fields import Field, derive
from gpunb.formats.query_header import IDENTITIES, Query, query_in
from gpunb.formats.times import Stamp

if TYPE_CHECKING:
    from gpunb.formats.blocks import Bulk, Lines
    from gpunb.formats.delimited_bulk import CellReader

_OWN_TIME = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}")
_RULE = re.compile(r"\s*([-=*#_])\1{2,}\s*")
_LOST_GPU = re.compile(r"Unable to determine the device handle|\[?GPU is lost")
_TYPICAL_CELL = re.compile(r"\d (?:%|MiB|W|MHz)(?:[,;\t]|$)|^\d{4}/\d\d/|^\[N/A\]|GPU-[0-9a-f]{8}")


class QueryParser(Parser):
    title = "nvidia-smi --query"
    vendor = "NVIDIA"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sink.derive, self.sink.is_confirmed = derive, False
        self._query: Query | None = None
        self._header = ""
        self._by_header: dict[str, Query] = {}
        self._positions = Positions(self.sink, context.options.gpu_count)
        self._is_first, self._is_after_rule = True, False
        self._stamp_line = self._drops_seen = self._inventory_rows = 0
        self._owners: dict[int, str] = {}
        self._last_cells: dict[str | None, str] = {}

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return bool(context.options.columns) or query_in(line, ()) is not None

    def has_own_times(self) -> bool:
        return self._query is not None and "time" in self._query.places

    def header(self) -> list[str]:
        return [self._header] if self._header else []

    def preview(self) -> Sink | None:
        if not self._positions.held:
            return None
        guess = Positions(sink := Sink(Context(self.context.worker), self.title, self.vendor), None)
        guess.held, sink.derive, sink.log.units = self._positions.held, derive, self.sink.log.units
        guess.release()
        return sink

    def finish(self) -> None:
        self._positions.release()

    def take(self, line: str) -> bool:
        if query := self._by_header.get(line) or query_in(line, self.context.options.columns):
            return self._take_header(line, query)
        if not line.strip(' \t,;"'):
            return False
        if _RULE.fullmatch(line.rstrip(",;")):
            self._is_after_rule = True
            return False
        if _LOST_GPU.match(line):  # It stands where that GPU's row would.
            self._drops_seen -= 1
            return False
        if self._query:
            return self._take_row(line, self._query)
        if self.context.options.columns:
            query = Query(self.context.options.columns, delimited.delimiter_of(line))
            if self._take_row(line, query):
                self._switch_to(query)
        return self._query is not None

    def _take_header(self, line: str, query: Query) -> bool:
        check_width(len(query.fields))
        if not (self.context.is_cut and self._query):
            self._by_header[line], self._header = query, line
            self._switch_to(query)
            self._mark_first()
            query.has_units, query.is_spaced, self._inventory_rows = False, None, 0
        return True

    def _switch_to(self, query: Query) -> None:
        self.context.layout_changes += query is not self._query
        self._query, self.sink.is_confirmed = query, True
        if query.has_samples:
            self.sink.log.units.update({field.name: field.unit for _, field in query.values if field.unit})

    def _mark_first(self) -> None:
        self._is_first, self._drops_seen = True, len(self.context.dropped)

    def _take_row(self, line: str, query: Query) -> bool:
        cells, count = (
            delimited.trimmed(delimited.split(line, query.delimiter), len(query.fields)),
            len(query.fields),
        )
        when = None
        if self.context.stamp_is_prefix and query.places.get("time") == 0 and len(cells) == count - 1:
            if query.time_model:
                return False  # The rows have times of their own, and this one is torn.
            cells, when = ["", *cells], self.context.use_stamp()
        if len(cells) > count and (place := query.places.get("process")) is not None:
            cells[place : place + len(cells) - count + 1] = [
                ",".join(cells[place : place + len(cells) - count + 1])
            ]
        if len(cells) != count or (not cells[-1] and ", " in line and query.fields[-1].role != "text"):
            return False
        if query.is_spaced and count > 1 and not line.partition(query.delimiter)[2].startswith(" "):
            return False
        if query.is_spaced is None:
            query.settle_roles(cells, self.context.calendar)
        if "time" in query.places and not when:
            when = self._time(
                " ".join(cells[query.places[role]] for role in ("date", "time") if role in query.places),
                query,
            )
        has_units = any(
            field.prints_unit and re.search(r"\d ?[%A-Z]", cells[place]) for place, field in query.values
        )
        has_units = has_units or (query.has_units and "pid" in query.places)
        values = {field.name: field.read(cells[place]) for place, field in query.values}
        if query.fields[-1].role in ("value", "process_memory"):
            query.last_value(cells[-1], has_units or query.has_units)
        key = query.cell(cells, query.key_role) if query.key_role else None
        if self.context.is_cut and not self._is_whole(line, cells[-1], query.fields[-1], key):
            return False
        if "pid" in query.places:
            self._take_process(cells, query, when)
        elif query.has_samples:
            self._take_sample(cells, query, when, values)
        elif any(cells[place][:1].isalnum() for place in range(count)):
            gpu = self._gpu(cells, query)
            self._describe(self._inventory_rows if gpu is None else gpu, cells, query, values)
            self._inventory_rows += 1
        query.has_units = query.has_units or has_units or cells[-1].endswith("MiB")
        self._last_cells[key] = cells[-1]
        if query.is_spaced is None:
            query.is_spaced = line.count(", ") >= count - 1 > 0 and '"' not in line
        return True

    def _time(self, text: str, query: Query) -> Stamp:
        # Among the tool's own spelling, any other is a time that has lost an end.
        is_torn = _OWN_TIME.fullmatch(query.time_model) and not _OWN_TIME.fullmatch(text)
        if is_torn or not (stamp := self.context.calendar.parse(text)):
            raise ValueError(text)
        query.time_model = query.time_model or text
        return stamp

    def _is_whole(self, line: str, cell: str, field: Field, key: str | None) -> bool:
        """Tell whether a row that ends the file without a line break is all there."""
        if line.endswith(('"', "]", "N/A")) or (field.unit and cell.endswith(field.unit)):
            return True
        previous = self._last_cells.get(key) or next(iter(self._last_cells.values()), "")
        if field.role == "time":
            return bool(_OWN_TIME.fullmatch(cell)) or len(cell) == len(previous) > 0
        if field.unit == "W":
            return re.search(r"[.,]\d\d$", cell) is not None
        if field.role in ("index", "pid") or field.name == "pstate":
            return cell in ("0", "P0") or re.fullmatch(r"P[2-9]|P1\d", cell) is not None
        if cell.isdigit() and field.role in ("value", "process_memory"):
            return cannot_be_cut(cell, field.unit) or (cell == previous and field.unit not in ("%", "°C"))
        if field.role in ("uuid", "bus") or field.name == "throttle":
            return len(cell) == len(previous) or len(cell) in (18, 40)
        return cell.endswith("Active") or (bool(cell) and field.role != "value") or cell == previous != ""

    def _identities(self, cells: Sequence[str], query: Query) -> list[str]:
        found = []
        for role, pattern in IDENTITIES.items():
            if text := query.cell(cells, role):
                if pattern.fullmatch(text.lower()):
                    found.append(text.lower())
                elif role != "serial":
                    raise ValueError(text)
        return found

    def _gpu(self, cells: Sequence[str], query: Query) -> int | None:
        """Return a row's GPU; None if only its position can tell."""
        known, identities = self.sink.log.identities, self._identities(cells, query)
        if "index" in query.places:
            gpu = index = index_in(re.sub(r"[.,]0+$", "", cells[query.places["index"]]))
            # Under Slurm each task may call its own GPU number 0, and so does each machine.
            owner = " ".join(filter(None, (query.cell(cells, "host"), query.cell(cells, "uuid")))).lower()
            if owner and self._owners.setdefault(index, owner) != owner:
                gpu = known.setdefault(f"{index} {owner}", max(self.sink.log.devices, default=0) + 1)
                self._owners[gpu], self.sink.device(gpu).vendor_index = f"{index} {owner}", index
                self.sink.log.note(
                    "Different devices share an index, so some are renumbered: see run.devices.", True
                )
        elif not identities:
            return None
        elif identities[0] in known:
            gpu = known[identities[0]]
        else:
            gpu = max(known.values(), default=-1) + 1
            self.sink.device(gpu).vendor_index = None
        for identity in identities:
            known.setdefault(identity, gpu)
        return gpu

    def _describe(self, gpu: int, cells: Sequence[str], query: Query, values: dict[str, float]) -> None:
        device = self.sink.device(gpu)
        device.name = device.name or query.cell(cells, "name")
        device.uuid = device.uuid or query.cell(cells, "uuid")
        device.driver = device.driver or query.cell(cells, "driver")
        if device.fb_total is None and values.get("fb_total", 0) > 0:
            device.fb_total = values["fb_total"]

    def _take_sample(
        self, cells: Sequence[str], query: Query, when: Stamp | None, values: dict[str, float]
    ) -> None:
        context = self.context
        if (gpu := self._gpu(cells, query)) is not None:
            self._describe(gpu, cells, query, values)
            self.sink.sample(gpu, values, when)
            return
        stamp = None
        if context.stamp_is_prefix:
            when = when or context.use_stamp()
        elif context.stamp and context.stamp_line != self._stamp_line:
            self._stamp_line, stamp = context.stamp_line, None if when else context.use_stamp()
            self._is_first = True
            self._drops_seen = max(
                self._drops_seen, sum(line < context.stamp_line for line in context.dropped)
            )
        lost, name = len(context.dropped) - self._drops_seen, query.cell(cells, "name")
        self._positions.add(
            Unplaced(
                context.line_number, when, stamp, values, name, self._is_first, self._is_after_rule, lost
            )
        )
        self._is_after_rule = False
        self._is_first, self._drops_seen = False, len(context.dropped)

    def _take_process(self, cells: Sequence[str], query: Query, when: Stamp | None) -> None:
        place = query.places.get("process_memory")
        fb = math.nan if place is None else query.fields[place].read(cells[place])
        gpu = next(iter(self._identities(cells, query)), None)
        pid = index_in(cells[query.places["pid"]])
        self.sink.process(ProcessRow(gpu, pid, query.cell(cells, "process"), fb), when)

    def resembles_row(self, line: str) -> bool:
        query = self._query
        if query is None or not re.search(r"\d", line):
            return False
        cells = [cell.strip(' "') for cell in line.split(query.delimiter)]
        numeric = sum(
            re.fullmatch(r"[\d.,:/ -]+(?:%|Mi?B?|W|MH?z?)?|\[.*", cell) is not None for cell in cells
        )
        if _TYPICAL_CELL.search(line):
            return len(cells) > 1 or self.context.is_cut or line.startswith("20")
        # Bare numbers could be the job's own, unless they are laid out like the rows.
        is_alike = (
            len(cells) > 1 and (", " in line) == bool(query.is_spaced) and not re.match(r"\s*[\[(]\d", line)
        )
        return 2 * numeric > len(cells) and (is_alike or self.context.is_cut or query.is_spaced is None)

    def take_many(self, lines: Lines) -> Bulk | None:
        import numpy as np

        from gpunb.formats.blocks import CLOCKS, Bulk, Table
        from gpunb.formats.delimited_bulk import cells_of, times_like

        query = self._query
        if (
            not query
            or not query.has_samples
            or query.is_spaced is None
            or (self.has_own_times() and not query.time_model)
        ):
            return None
        is_alone = query.key_role is None and self._positions.count == 1
        if (not is_alone and query.key_role in (None, "serial")) or query.places.keys() & {"host", "date"}:
            return None
        count = len(query.fields)
        which, cells = cells_of(lines, query.delimiter, count)
        if not len(which):
            return None
        checked = [place for role, place in query.places.items() if role in ("index", "uuid", "bus")]
        read = {
            place: self._reader(query, place).column(cells[place])
            for place in (*checked, *(place for place, _ in query.values))
        }
        ms, clock = np.full(len(which), np.nan), CLOCKS.index("counted")
        if self.has_own_times():
            ms = times_like(query.time_model, cells[query.places["time"]])
            clock = CLOCKS.index("utc" if "+" in query.time_model else "local")
        is_good = ~np.isinf(ms)
        for values in read.values():
            is_good &= ~np.isinf(values)
        if query.is_spaced:
            is_good &= np.frombuffer(lines.data, np.uint8)[cells[1].starts] == ord(" ")
        if query.key_role == "index" and "uuid" in query.places:
            is_good &= read[query.places["index"]] == read[query.places["uuid"]]
        gpu = np.where(is_good, read[query.places[query.key_role]] if query.key_role else 0, 0).astype(
            np.int64
        )
        columns = {field.name: read[place] for place, field in query.values}
        handled = np.zeros(len(lines), bool)
        handled[which[is_good]] = True
        table = Table(lines.numbers[which], ms, np.full(len(which), clock), gpu, columns)
        return Bulk(handled, table if is_good.all() else table.rows(is_good))

    def _reader(self, query: Query, place: int) -> CellReader:
        """Return a reader for one column. It refuses a GPU that the line parser has yet to describe."""
        from gpunb.formats.delimited_bulk import CellReader

        field, log, has_units = query.fields[place], self.sink.log, query.has_units

        def read(cell: str) -> float:
            if not cell:
                raise ValueError(cell)
            if field.role == "index":
                return log.devices[index_in(cell)].gpu
            if field.role != "value":
                return log.identities[cell.lower()]
            return query.last_value(cell, has_units) if field is query.fields[-1] else field.read(cell)

        if (place, has_units) not in query.readers:
            query.readers[place, has_units] = CellReader(read)
        return query.readers[place, has_units]
