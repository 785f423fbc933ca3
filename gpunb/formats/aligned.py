"""The fast way through rows of right-aligned numbers: every character position is an array.

A row is taken only if it has exactly the shape of a model row. All others are left to the line parser.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpunb.formats.blocks import CLOCKS, Floats, Integers, Lines, Mask, Table
from gpunb.formats.model import ClockKind
from gpunb.formats.times import HOUR_MS, day_ms

_EXACT_DIGITS = 15
_SPACE, _DASH, _DOT, _ZERO = b" -.0"

Characters = NDArray[np.uint8]
"""A row a position, a column a line."""


def read_like(
    model: str, names: Sequence[str], lines: Lines, clock: ClockKind, prefix: str = ""
) -> tuple[Integers, Table]:
    """Return which lines are shaped like `model`, and their rows. `date`, `time` and `gpu` are special names."""
    which, by_line = lines.of_width(len(model))
    characters = np.ascontiguousarray(by_line.T)
    words = list(re.finditer(r"[^ ]+", model))[bool(prefix) :]
    is_good = (characters[words[-1].end() :] == _SPACE).all(axis=0)
    for position, character in enumerate(prefix.encode()):
        is_good &= characters[position] == character
    columns, start = {}, len(prefix)
    ms = np.zeros(len(which))
    for name, word in zip(names, words, strict=True):
        cells = characters[start : word.end()]
        if start:
            is_good &= cells[0] == _SPACE
        if name in ("date", "time"):
            is_good &= (characters[start : word.start()] == _SPACE).all(axis=0)
            read = days if name == "date" else times_of_day
            ms += read(characters[word.start() : word.end()], word[0])
        else:
            columns[name] = _numbers(cells, is_good)
        start = word.end()
    gpu = columns.pop("gpu", np.zeros(len(which)))
    is_good &= ~np.isnan(ms) & (gpu == np.floor(gpu))
    if "time" not in names:
        ms[:] = np.nan
    clocks = np.full(len(which), CLOCKS.index(clock))
    table = Table(lines.numbers[which], ms, clocks, np.where(is_good, gpu, 0).astype(np.int64), columns)
    return which[is_good], table if is_good.all() else table.rows(is_good)


def _numbers(cells: Characters, is_good: Mask) -> Floats:
    """Read one column, and clear `is_good` where a cell is neither a plain number nor `-`."""
    is_space = cells == _SPACE
    first = min(int(is_space.all(axis=1).argmin()), len(cells) - 1)
    cells, is_space = cells[first:], is_space[first:]
    if len(cells) > _EXACT_DIGITS:
        is_good &= is_space[:-_EXACT_DIGITS].all(axis=0)
        cells, is_space = cells[-_EXACT_DIGITS:], is_space[-_EXACT_DIGITS:]
    digits = cells - _ZERO
    is_digit = digits < 10
    is_missing = (cells[-1] == _DASH) & is_space[:-1].all(axis=0)
    is_allowed = is_digit | is_space
    is_dot = cells == _DOT
    point = None
    is_number = is_digit[-1].copy()
    if is_dot.any():
        point = int(np.argmax([np.count_nonzero(dots) for dots in is_dot]))
        is_allowed[point] = is_dot[point] & is_digit[point - 1] & (point > 0)
    is_number &= is_allowed.all(axis=0) & ~(is_space[1:] & ~is_space[:-1]).any(axis=0)
    is_good &= is_number | is_missing

    digits *= is_digit
    whole: NDArray[Any] = np.zeros(cells.shape[1], np.int64 if len(cells) > 9 else np.int32)
    for position, digit in enumerate(digits):
        if position != point:
            whole *= 10
            whole += digit
    values: Floats = whole / (1.0 if point is None else 10.0 ** (len(cells) - 1 - point))
    values[is_missing] = np.nan
    return values


def _digits_like(cells: Characters, model: str) -> tuple[list[NDArray[np.int32]], Mask]:
    """Return the number at each run of digits in `model`, and which cells have its punctuation."""
    digits = cells - _ZERO
    fits = np.ones(cells.shape[1], bool)
    for position, character in enumerate(model):
        fits &= digits[position] < 10 if character.isdigit() else cells[position] == ord(character)
    numbers = []
    for run in re.finditer(r"\d+", model):
        number = np.zeros(cells.shape[1], np.int32)
        for digit in digits[run.start() : run.end()]:
            number = number * 10 + digit
        numbers.append(number)
    return numbers, fits


def days(cells: Characters, model: str) -> Floats:
    """Read dates written year first, to milliseconds since 1970; NaN where a cell is no such date."""
    if not re.fullmatch(r"20\d\d([-/]?)\d\d\1\d\d", model) or not cells.size:
        return np.full(cells.shape[1], np.nan)
    if cells.shape[1] > 1 and (cells == cells[:, :1]).all():
        return np.repeat(days(cells[:, :1], model), cells.shape[1])
    numbers, fits = _digits_like(cells, model)
    compact = numbers[0] if len(numbers) == 1 else numbers[0] * 10_000 + numbers[1] * 100 + numbers[2]
    compact = np.where(fits, compact, 0)
    changes = np.flatnonzero(np.diff(compact, prepend=-1))
    known = [
        day_ms(n // 10_000, n // 100 % 100, n % 100) if n // 10**6 == 20 else None
        for n in compact[changes].tolist()
    ]
    return np.repeat(np.array(known, np.float64), np.diff(changes, append=len(compact)))


def times_of_day(cells: Characters, model: str) -> Floats:
    if not re.fullmatch(r"\d\d:\d\d:\d\d(\.\d{3})?", model):
        return np.full(cells.shape[1], np.nan)
    (hour, minute, second, *fraction), fits = _digits_like(cells, model)
    ms = hour * HOUR_MS + minute * 60_000 + second * 1000 + (fraction[0] if fraction else 0)
    return np.where(fits & (hour < 24) & (minute < 60) & (second < 60), ms, np.nan)
