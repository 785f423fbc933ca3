"""The fast way through CSV rows: few cells of a column differ, so each is read once and then looked up."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpunb.formats.aligned import days, times_of_day
from gpunb.formats.blocks import Floats, Integers, Lines

_TIME = re.compile(r"( ?)(\d{4}([-/])\d\d\3\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d{3})?)(\+00:00|)")
_SLOT_BITS = 16
_MOST_WORDS = 8
_MOST_REMEMBERED = 300_000
_KEEP_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Cells(NamedTuple):
    """One column, as places in the text."""

    data: bytes
    starts: Integers
    ends: Integers

    def texts(self, which: Integers | slice) -> list[bytes]:
        spans = zip(self.starts[which].tolist(), self.ends[which].tolist(), strict=True)
        return [self.data[start:end] for start, end in spans]


class CellReader:
    """Gives infinity for a cell that `read` refuses, which leaves its row to the line parser.

    A cell's bytes, taken as a few 64-bit words, pick a slot in a table that holds those words and the value.
    """

    def __init__(self, read: Callable[[str], float]) -> None:
        self._read = read
        self._remembered: dict[bytes, float] = {}
        self._words = np.empty((0, 0), np.uint64)
        self._values = np.empty(1 << _SLOT_BITS)

    def column(self, cells: Cells) -> Floats:
        lengths = cells.ends - cells.starts
        if (needed := min(_MOST_WORDS, int(lengths.max()) // 8 + 1)) > len(self._words):
            self._words = np.full((needed, 1 << _SLOT_BITS), _KEEP_BYTES[8])
        shortest = int(lengths.min())
        at_any_byte = np.ndarray(len(cells.data) - 7, "<u8", cells.data, strides=(1,))
        words = []
        for skipped in range(0, 8 * len(self._words), 8):
            words.append(at_any_byte[skipped:][cells.starts])
            if shortest < skipped + 8:
                words[-1] &= _KEEP_BYTES.take(lengths - skipped, mode="clip")
        mixed = words[0] * _SCRAMBLE
        for word in words[1:]:
            mixed = (mixed + word) * _SCRAMBLE
        slots = (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        fits = is_found = lengths < 8 * len(words)
        for word, stored in zip(words, self._words, strict=True):
            is_found = is_found & (stored.take(slots) == word)
        values: Floats = self._values.take(slots)
        if len(new := np.flatnonzero(~is_found)):
            values[new] = list(map(self._value_of, cells.texts(new)))
            new = new[fits[new] & ~np.isinf(values[new])]
            new = new[np.unique(slots[new], return_index=True)[1]]
            self._values[slots[new]] = values[new]
            self._words[:, slots[new]] = [word[new] for word in words]
        return values

    def _value_of(self, cell: bytes) -> float:
        if (value := self._remembered.get(cell)) is None:
            try:
                value = self._read(cell.decode(errors="replace").strip())
            except (ValueError, KeyError):
                return math.inf
            if len(self._remembered) > _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[cell] = value
        return value


def cells_of(lines: Lines, delimiter: str, count: int) -> tuple[Integers, list[Cells]]:
    """Return which lines hold `count` unquoted cells, and those cells by column."""
    first, last = int(lines.starts[0]), int(lines.ends[-1])
    marks = lines.places_of(delimiter)
    marks = marks[slice(*np.searchsorted(marks, (first, last)))]
    # Where the last lines lack the room to read whole words, the line parser takes them.
    roomy = int(np.searchsorted(lines.ends, len(lines.data) - 8 * _MOST_WORDS))
    has_quotes = lines.data.find(b'"', first, last) >= 0
    if count > 1 and len(marks) == (count - 1) * len(lines) and not has_quotes:
        inner = marks.reshape(-1, count - 1).T.copy()
        if (inner[0] >= lines.starts).all() and (inner[-1] < lines.ends).all():
            return np.arange(roomy), _between(lines, slice(roomy), inner[:, :roomy])
    before = np.searchsorted(marks, np.append(lines.starts, last))
    is_plain = np.diff(before) == count - 1
    is_plain[roomy:] = False
    if has_quotes:
        is_plain &= np.diff(np.searchsorted(lines.places_of('"'), np.append(lines.starts, last))) == 0
    which = np.flatnonzero(is_plain)
    return which, _between(lines, which, (marks.take(before[which] + n) for n in range(count - 1)))


def _between(lines: Lines, which: Integers | slice, marks: Iterable[Integers]) -> list[Cells]:
    edges = [lines.starts[which] - 1, *marks, lines.ends[which]]
    return [Cells(lines.data, left + 1, right) for left, right in pairwise(edges)]


def times_like(model: str, cells: Cells) -> Floats:
    """Read times that are spelled like `model`, year first. Any other cell gives infinity."""
    alike = (cell for cell in cells.texts(slice(8)) if len(cell.strip()) == len(model))
    spelled = next(alike, b"").decode(errors="replace")
    match, model_match = _TIME.fullmatch(spelled), _TIME.fullmatch(model)
    if not match or not model_match or match.group(3, 5) != model_match.group(3, 5):
        return np.full(len(cells.starts), np.inf)
    at_any_byte = np.ndarray(len(cells.data) - len(spelled) + 1, f"V{len(spelled)}", cells.data, strides=(1,))
    characters = at_any_byte[cells.starts].view(np.uint8).reshape(-1, len(spelled)).T.copy()
    ms = days(characters[slice(*match.span(2))], match[2])
    ms += times_of_day(characters[slice(*match.span(4))], match[4])
    fits = (cells.ends - cells.starts == len(spelled)) & ~np.isnan(ms)
    for position in (*range(match.end(1)), match.end(2), *range(match.end(4), len(spelled))):
        fits &= characters[position] == ord(spelled[position])
    return np.where(fits, ms, np.inf)
