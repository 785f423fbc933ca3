"""Lines and rows by the thousand, as NumPy arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from gpunb.formats.model import ClockKind
from gpunb.formats.parser import Row

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Columns = dict[str, Floats]

CLOCKS: tuple[ClockKind, ...] = get_args(ClockKind)
_COUNTED = CLOCKS.index("counted")


class Lines:
    """Some lines of a piece of UTF-8 text, blank ones left out."""

    def __init__(self, data: bytes, starts: Integers, ends: Integers, numbers: Integers) -> None:
        self.data, self.starts, self.ends, self.numbers = data, starts, ends, numbers
        self._places: dict[str, Integers] = {}
        self.is_far_from_the_end = False

    def places_of(self, character: str) -> Integers:
        """Return where a character stands in all of `data`."""
        if character not in self._places:
            self._places[character] = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(character))
        return self._places[character]

    @classmethod
    def split(cls, data: bytes, first_number: int) -> "Lines":
        """Index `data`, which ends in a line break."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        starts = np.concatenate(([0], ends[:-1] + 1))
        filled = np.flatnonzero(ends > starts)
        return cls(data, starts[filled], ends[filled], filled + first_number)

    @classmethod
    def join(cls, numbered: Sequence[tuple[int, str]]) -> "Lines":
        numbers, texts = zip(*numbered, strict=True)
        lines = cls.split("\n".join([*texts, ""]).encode(), 0)
        return cls(lines.data, lines.starts, lines.ends, np.array(numbers)[lines.numbers])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Lines":
        some = Lines(self.data, self.starts[which], self.ends[which], self.numbers[which])
        some._places = self._places
        return some

    def numbered(self) -> list[tuple[int, str]]:
        return list(zip(self.numbers.tolist(), self.texts(), strict=True))

    def of_width(self, width: int) -> tuple[Integers, NDArray[np.uint8]]:
        """Return which lines are `width` bytes long, and their bytes, a row a line."""
        which = np.flatnonzero(self.ends - self.starts == width)
        if not len(which):
            return which, np.empty((0, width), np.uint8)
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(self.data, np.uint8), width)
        return which, windows[self.starts[which]]

    def starting_with(self, prefixes: Sequence[str]) -> Integers:
        characters, is_found = np.frombuffer(self.data, np.uint8), np.zeros(len(self), bool)
        for prefix in map(str.encode, prefixes):
            which = np.flatnonzero(self.ends - self.starts >= len(prefix))
            for position, character in enumerate(prefix):
                which = which[characters[self.starts[which] + position] == character]
            is_found[which] = True
        return np.flatnonzero(is_found)

    def texts(self) -> list[str]:
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.data[start:end].decode(errors="replace") for start, end in spans]

    def equal_to(self, text: str) -> Integers:
        wanted = np.frombuffer(text.encode(), np.uint8)
        which, characters = self.of_width(len(wanted))
        likely = np.flatnonzero(characters[:, 0] == wanted[0])
        return np.asarray(which[likely[(characters[likely] == wanted).all(axis=1)]])


class Table(NamedTuple):
    """Rows as a parser found them."""

    lines: Integers
    ms: Floats
    clocks: Integers
    """Each row's place in CLOCKS."""
    gpu: Integers
    columns: Columns

    def rows(self, which: slice | NDArray[Any]) -> "Table":
        columns = {name: values[which] for name, values in self.columns.items()}
        return Table(self.lines[which], self.ms[which], self.clocks[which], self.gpu[which], columns)


class Bulk(NamedTuple):
    handled: Mask
    samples: Table
    host: Table | None = None
    records: Lines | None = None
    """Lines that are kept as text until someone asks for them."""


class Block(NamedTuple):
    """Rows that have their place in time."""

    time: Floats
    """Milliseconds since 1970, or NaN."""
    elapsed: Floats
    gpu: Integers
    columns: Columns

    def rows(self, which: slice | NDArray[Any]) -> "Block":
        columns = {name: values[which] for name, values in self.columns.items()}
        return Block(self.time[which], self.elapsed[which], self.gpu[which], columns)


def table_of(rows: Sequence[Row]) -> Table:
    names = list(
        dict.fromkeys(name for keys in dict.fromkeys(tuple(row.values) for row in rows) for name in keys)
    )
    cells = np.array([[row.values.get(name, math.nan) for name in names] for row in rows], np.float64)
    return Table(
        np.array([row.line for row in rows]),
        np.array([row.when.ms if row.when else math.nan for row in rows], np.float64),
        np.array([CLOCKS.index(row.when.kind) if row.when else _COUNTED for row in rows]),
        np.array([row.gpu for row in rows]),
        dict(zip(names, cells.T, strict=True)),
    )


def stack_columns(parts: Sequence[Table] | Sequence[Block]) -> Columns:
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return {
        name: np.concatenate(
            [part.columns[name] if name in part.columns else np.full(len(part.gpu), np.nan) for part in parts]
        )
        for name in names
    }


def in_file_order(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    tables = sorted(tables, key=lambda table: table.lines[0])
    lines, ms, clocks, gpu = (
        np.concatenate(parts) for parts in zip(*(table[:4] for table in tables), strict=True)
    )
    whole = Table(lines, ms, clocks, gpu, stack_columns(tables))
    return whole if (np.diff(lines) >= 0).all() else whole.rows(np.argsort(lines, kind="stable"))


def join_blocks(blocks: Sequence[Block]) -> Block:
    time, elapsed, gpu = (
        np.concatenate(parts) for parts in zip(*(block[:3] for block in blocks), strict=True)
    )
    return Block(time, elapsed, gpu, stack_columns(blocks))
