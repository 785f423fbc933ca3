"""One cell of a table to a number in the catalogue's unit."""

import math
import re

from gpunb.measurements import MIB

_PLACEHOLDER = re.compile(
    r"|-+|\[[a-z][a-z /']*\]|#?n/?a(?: \S+)?|nan|null|none%?|unknown(?: error)?|not supported|unsupported|err!",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    r"([-+]?(?:\d{1,3}(?:[ ']\d{3})+(?![\d])|\d)[\d.,]{0,24}(?:e[-+]?\d{1,2})?) ?([^\d\s.,]{0,8})",
    re.IGNORECASE | re.ASCII,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")

# The tools print MB and GB where they count MiB and GiB.
_MEMORY = {"b": 1 / MIB, "kb": 1 / 1024, "kib": 1 / 1024, "mb": 1, "mib": 1, "gb": 1024, "gib": 1024}
_FACTORS: dict[str, dict[str, float]] = {
    "MiB": _MEMORY,
    "W": {"w": 1, "mw": 1e-3},
    "°C": {"c": 1},
    "MHz": {"mhz": 1, "ghz": 1000},
    "MB/s": {"mb/s": 1, "mib/s": MIB / 1e6, "kb/s": 1e-3},
}


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(text) is not None


def factor(written: str, unit: str) -> float | None:
    """Return what turns a value in the `written` unit into one in `unit`; None if they don't fit."""
    written = written.lower().lstrip("°ºâ�")  # A degree sign survives few changes of encoding.
    if not written or written == unit.lower():
        return 1
    return _FACTORS.get(unit, {}).get(written)


def number_and_unit(text: str, decimal_comma: bool = False, whole: bool = False) -> tuple[float, str]:
    """Read `12.5 W` or a placeholder; anything else is a ValueError.

    Whether `1.234` and `1,234` are above a thousand depends on the file's `decimal_comma`,
    and on whether the tool prints only `whole` numbers in this column.
    """
    match = _QUANTITY.fullmatch(text)
    if not match:
        if is_placeholder(text):
            return math.nan, ""
        raise ValueError(text)
    digits = match[1].replace(" ", "").replace("'", "")
    if "," in digits and "." in digits:
        digits = digits.replace(min(",.", key=digits.rindex), "")
    elif grouped := _GROUPED.fullmatch(digits):
        mark = grouped[1]
        if digits.count(mark) > 1 or (whole if decimal_comma else mark == ","):
            digits = digits.replace(mark, "")
    if digits[-1] in ".," or re.match(r"0\d", digits):
        raise ValueError(text)  # One end of the number is torn off.
    return float(digits.replace(",", ".")), match[2]


def value_in(text: str, unit: str, written: str = "") -> float:
    """Read a cell as a value in `unit`. `written` is the unit that its column's header gives."""
    number, own_unit = number_and_unit(text.strip())
    scale = factor(own_unit or written, unit)
    if scale is None:
        raise ValueError(text)
    return number * scale


def value_or_nan(text: str, unit: str, written: str = "") -> float:
    try:
        return value_in(text, unit, written)
    except ValueError:
        return math.nan


def index_in(text: str) -> int:
    """Read the number of a GPU or of a process."""
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise ValueError(text)
    return int(text)


def cannot_be_cut(text: str, unit: str, ceiling: float = math.inf) -> bool:
    """Tell whether a whole number at the very end of a file is complete, since one more digit is absurd."""
    ceiling = min(ceiling, {"%": 100, "°C": 125, "MHz": 19_999, "MiB": 400_000}.get(unit, math.inf))
    return text.isascii() and text.isdigit() and (text == "0" or int(text) * 10 > ceiling)
