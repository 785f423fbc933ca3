"""The fast way through CSV rows: few cells of a column differ, so each is read once and then looked up."""

import math
import re
from collections.abc import Callable

import numpy as np

from gpunb.formats.aligned import days, times_of_day
from gpunb.formats.blocks import Floats, Integers, Lines

_MOST_REMEMBERED = 200_000
_TIME = re.compile(r"( ?)(\d{4}([-/])\d\d\3\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d{3})?)(\+00:00|)")


class CellReader(dict[bytes, float]):
    """Gives infinity for a cell that `read` refuses, which leaves its row to the line parser."""

    def __init__(self, read: Callable[[str], float]) -> None:
        self._read = read

    def __missing__(self, cell: bytes) -> float:
        try:
            value = self._read(cell.decode(errors="replace").strip())
        except (ValueError, KeyError):
            return math.inf
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[cell] = value
        return value

    def column(self, cells: list[bytes]) -> Floats:
        return np.fromiter(map(self.__getitem__, cells), np.float64, len(cells))


def cells_of(lines: Lines, delimiter: str, count: int) -> tuple[Integers, list[bytes]]:
    """Return which lines hold `count` unquoted cells, and all their cells in one list."""
    first, mark = int(lines.starts[0]), delimiter.encode()
    text = np.frombuffer(lines.data, np.uint8)[first : lines.ends[-1]]

    def per_line(character: bytes) -> Integers:
        places = np.flatnonzero(text == ord(character)) + first
        return np.searchsorted(places, lines.ends) - np.searchsorted(places, lines.starts)

    which = np.flatnonzero((per_line(mark) == count - 1) & (per_line(b'"') == 0))
    if not len(which):
        return which, []
    starts, ends = lines.starts[which], lines.ends[which]
    breaks = np.flatnonzero(starts[1:] != ends[:-1] + 1)
    spans = zip(starts[np.append(0, breaks + 1)].tolist(), ends[np.append(breaks, -1)].tolist(), strict=True)
    return which, b"\n".join([lines.data[start:end] for start, end in spans]).replace(b"\n", mark).split(mark)


def times_like(model: str, cells: list[bytes]) -> Floats:
    """Read times that are spelled like `model`, year first. Any other cell gives infinity."""
    spelled = next((cell for cell in cells[:8] if len(cell.strip()) == len(model)), b"").decode(
        errors="replace"
    )
    match, model_match = _TIME.fullmatch(spelled), _TIME.fullmatch(model)
    if not match or not model_match or match.group(3, 5) != model_match.group(3, 5):
        return np.full(len(cells), np.inf)
    # One byte more than the model shows which cells are longer.
    by_line = np.array(cells, f"S{len(spelled) + 1}").view(np.uint8).reshape(len(cells), -1)
    characters = np.ascontiguousarray(by_line.T)
    ms = days(characters[slice(*match.span(2))], match[2]) + times_of_day(
        characters[slice(*match.span(4))], match[4]
    )
    for position in (*range(match.end(1)), match.end(2), *range(match.end(4), len(spelled) + 1)):
        ms[characters[position] != ord(f"{spelled}\0"[position])] = np.nan
    return np.where(np.isnan(ms), np.inf, ms)
