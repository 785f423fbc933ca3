"""The header of an nvidia-smi query, and what it says of the rows below."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gpunb.formats import delimited
from gpunb.formats.cells import is_placeholder
from gpunb.formats.query_fields import Field
from gpunb.formats.times import Calendar

if TYPE_CHECKING:
    from gpunb.formats.delimited_bulk import CellReader

IDENTITIES = {
    "uuid": re.compile(r"(?:gpu|mig)-[\w/-]{1,90}"),
    "bus": re.compile(r"(?:[0-9a-f]{4}){1,2}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]"),
    "serial": re.compile(r"(?!0+$)\d{10,16}"),
}
# pandas and R put these in front when they save a frame.
_ROW_NUMBERS = re.compile(r"^(?:Unnamed: [\d.]+)?$")
_CONSTANTS = {"fb_total", "pwr_limit", "power.limit"}


class Query:
    """The columns under one header."""

    def __init__(self, headings: Sequence[str], delimiter: str) -> None:
        self.delimiter = delimiter
        self.fields = [Field(heading, decimal_comma=delimiter != ",") for heading in headings]
        self.places = {field.role: place for place, field in reversed(list(enumerate(self.fields)))}
        self.is_spaced: bool | None = None
        """Whether its rows have a space after each comma; None before the first."""
        if "pid" in self.places and "name" in self.places and headings[self.places["name"]].lower() == "name":
            self.places.setdefault("process", self.places.pop("name"))
        self.values = [(place, field) for place, field in enumerate(self.fields) if field.role == "value"]
        self.has_samples = "pid" not in self.places and any(
            field.is_nvidias and field.name not in _CONSTANTS for _, field in self.values
        )
        self.has_units = False
        """Whether the rows since the header print their units."""
        self.time_model = ""
        self.key_role = next((role for role in ("index", *IDENTITIES) if role in self.places), None)
        self.readers: dict[tuple[int, bool], CellReader] = {}

    def settle_roles(self, cells: Sequence[str], calendar: Calendar) -> None:
        """Give the columns with home-made names their roles, by what the first row holds."""
        for place, field in self.values[:]:
            role, cell = field.likely_role, cells[place]
            is_time = (
                role in ("time", "date") and re.search(r"\d[-/:]\d|\d{10}", cell) and calendar.parse(cell)
            )
            is_index = (
                role == "index"
                and cell.isdecimal()
                and (field.name != "gpu" or any(f.name == "sm" for f in self.fields))
            )
            role = "time" if role == "date" and ":" in cell else role
            if role and role not in self.places and (is_time or is_index):
                field.role, self.places[role] = role, place
                self.key_role = role if is_index else self.key_role
                self.values.remove((place, field))

    def is_nvidias(self) -> bool:
        roles = self.places.keys()
        return (
            any(field.is_nvidias for field in self.fields)
            or ("pid" in roles and bool(roles & {"process", "process_memory"}))
            or (all(field.is_known for field in self.fields) and len(roles - {"time", "text"}) > 1)
        )

    def cell(self, cells: Sequence[str], role: str) -> str | None:
        text = cells[self.places[role]] if role in self.places else ""
        return None if is_placeholder(text) else text

    def last_value(self, cell: str, has_units: bool) -> float:
        """Read a row's last cell, which is torn if it lacks the unit that the others have."""
        if has_units and self.fields[-1].prints_unit and (not cell or cell[-1].isdigit()):
            raise ValueError(cell)
        return self.fields[-1].read(cell)


def query_in(line: str, columns: Sequence[str]) -> Query | None:
    """Return the query that `line` is the header of."""
    if not re.match(r"[\s\"#,;]*[A-Za-z]", line) or not re.search(r"[A-Za-z][._][A-Za-z]|uuid|index", line):
        return None
    with suppress(ValueError):
        delimiter = delimited.delimiter_of(line)
        headings = delimited.trimmed(delimited.split(line.lstrip("# "), delimiter))
        query = Query([_ROW_NUMBERS.sub("row number", heading) for heading in headings], delimiter)
        if not query.is_nvidias() or (len(query.fields) == 1 and " " in re.sub(r" ?\[.*", "", line.strip())):
            return None
        is_home_made = not all(field.is_known for field in query.fields)
        return Query(columns, delimiter) if is_home_made and len(columns) == len(query.fields) else query
    return None
