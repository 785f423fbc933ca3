"""Dates and times, as tools, shells and spreadsheets write them."""

import re
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from gpunb.formats.model import ClockKind

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_GERMAN_MONTHS = {"mär": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
_MONTH = rf"(?:{'|'.join((*_MONTHS, *_GERMAN_MONTHS))})[a-z]{{0,6}}\.?"
_DATE = rf"""
    (?:(?P<weekday>{"|".join(_WEEKDAYS)})[a-z]{{0,6}}\.?,?\s+ | (?:mo|di|mi|do|fr|sa|so)\.?,?\s+)?
    (?: (?P<ymd>\d{{4}}(?:[-/.]\d\d?[-/.]\d\d?|年\s*\d\d?月\s*\d\d?日(?:\s*星期.)?)) | (?P<compact>20\d{{6}})
      | (?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<last>\d{{4}}|\d\d)
      | (?P<named>\d\d?\.?[-\s]{_MONTH}|{_MONTH}\s+\d\d?)(?:(?:-|,?\s+)(?P<year>\d{{4}}|(?<=-)\d\d))?
    )(?!\d)"""
_TIME = r"""
    (?P<hour>\d\d?):(?P<minute>\d\d)
    (?::(?P<seconds>\d\d)(?:(?:\.|,(?=\d{1,9}(?:$|\s[^%]|[+Z])))(?P<fraction>\d{1,9}))?)?
    (?:\s*(?P<half>[ap])(?:m\b|\.m\.))?
    (?:\s*(?P<zone>(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z|UTC|GMT)\b | \s+(?-i:[A-Z]{3,5})(?=\s+\d{4}\b|$))?
    (?(named)(?(year)|(?:\s+(?P<late_year>\d{4})\b)?))"""
_STAMP = rf"(?:{_DATE}(?:T|_|,?\s+))?{_TIME}"
_FLAGS = re.VERBOSE | re.IGNORECASE | re.ASCII

_WHOLE_STAMP, _WHOLE_DATE = re.compile(_STAMP, _FLAGS), re.compile(_DATE, _FLAGS)
_LEADING_STAMP = re.compile(
    rf"[\s=#*\[-]{{0,80}}(?:(?:date|time|timestamp)\s?[:=]\s*)?{_STAMP}(?:\]:?|:(?=\s)|(?=[\s,;]|$))", _FLAGS
)
_UNIX_SECONDS = re.compile(r"1[3-9]\d{8}(?:[.,]\d{1,9}|\d{3})?", re.ASCII)
_SPREADSHEET_DAYS = re.compile(r"[45]\d{4}(?:[.,]\d+)?", re.ASCII)
_MINUTES_ONLY = re.compile(r"([0-5]\d):([0-5]\d)[.,](\d{1,3})", re.ASCII)
_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH_DAYS = 25569


class Stamp(NamedTuple):
    ms: float
    """Since 1970, since midnight or since the full hour, by `kind`. A time without a zone counts as UTC."""
    kind: ClockKind


def day_ms(year: int, month: int, day: int) -> int | None:
    try:
        return (date(year, month, day).toordinal() - _EPOCH) * DAY_MS if 1970 <= year < 2200 else None
    except ValueError:
        return None


class Calendar:
    """Reads one file's times, and works out whether its 01/02/2025 puts the day first."""

    def __init__(self, dayfirst: bool | None = None) -> None:
        self.dayfirst = dayfirst
        self.guess: str | None = None
        """The first date that was taken as month first before anything had shown the order."""
        self._previous: tuple[int, int] | None = None

    def parse(self, text: str) -> Stamp | None:
        if match := _WHOLE_STAMP.fullmatch(text):
            return self._stamp(match.groupdict())
        if _UNIX_SECONDS.fullmatch(text):
            return Stamp(int(text[:10]) * 1000 + _milliseconds(text[10:].lstrip(".,")), "utc")
        if _SPREADSHEET_DAYS.fullmatch(text):
            return Stamp(round((float(text.replace(",", ".")) - _SPREADSHEET_EPOCH_DAYS) * DAY_MS), "local")
        if match := _MINUTES_ONLY.fullmatch(text):
            return Stamp(int(match[1]) * 60_000 + int(match[2]) * 1000 + _milliseconds(match[3]), "hourly")
        # A spreadsheet leaves the time out at midnight.
        return None if (day := self.parse_day(text)) is None else Stamp(day, "local")

    def parse_day(self, text: str) -> int | None:
        match = _WHOLE_DATE.fullmatch(text)
        return self._day(match.groupdict()) if match else None

    def split(self, line: str) -> tuple[Stamp, str] | None:
        """Return the time that a line starts with, and the rest of the line."""
        match = _LEADING_STAMP.match(line)
        stamp = self._stamp(match.groupdict()) if match else None
        return (stamp, line[match.end() :]) if match and stamp else None

    def _stamp(self, parts: Mapping[str, str]) -> Stamp | None:
        hour, minute, seconds = int(parts["hour"]), int(parts["minute"]), int(parts["seconds"] or 0)
        if hour > (12 if parts["half"] else 23) or minute > 59 or seconds > 60:
            return None
        if parts["half"]:
            hour = hour % 12 + 12 * (parts["half"].lower() == "p")
        ms = hour * HOUR_MS + minute * 60_000 + seconds * 1000 + _milliseconds(parts["fraction"] or "")
        if not any(parts[form] for form in ("ymd", "compact", "first", "year", "late_year")):
            return Stamp(ms, "daily")
        if (day := self._day(parts)) is None:
            return None
        if not parts["zone"]:
            return Stamp(day + ms, "local")
        digits = re.sub(r"\D", "", parts["zone"]).ljust(4, "0")
        offset = int(digits[:2]) * HOUR_MS + int(digits[2:]) * 60_000
        return Stamp(day + ms + (offset if "-" in parts["zone"] else -offset), "utc")

    def _day(self, parts: Mapping[str, str]) -> int | None:
        if parts["ymd"]:
            return day_ms(*map(int, re.findall(r"[0-9]+", parts["ymd"])))
        if text := parts["compact"]:
            return day_ms(int(text[:4]), int(text[4:6]), int(text[6:]))
        if not (year_text := parts["last"] or parts["year"] or parts.get("late_year")):
            return None
        year = int(year_text) + 2000 * (len(year_text) == 2)
        if text := parts["named"]:
            word = re.sub(r"[\d\s.-]", "", text.lower())[:3]
            month = _MONTHS.index(_GERMAN_MONTHS.get(word, word)) + 1
            return day_ms(year, month, int(re.sub(r"\D", "", text)))
        first, second = int(parts["first"]), int(parts["second"])
        if self.dayfirst is None and (first != second or self.guess):
            self.dayfirst = self._order_shown(year, first, second, parts)
            if self.dayfirst is None and day_ms(year, first, second) is not None:
                self.guess = self.guess or parts["mark"].join((parts["first"], parts["second"], year_text))
        self._previous = first, second
        return day_ms(year, second, first) if self.dayfirst else day_ms(year, first, second)

    def _order_shown(self, year: int, first: int, second: int, parts: Mapping[str, str]) -> bool | None:
        days = {False: day_ms(year, first, second), True: day_ms(year, second, first)}
        possible = {order: day for order, day in days.items() if day is not None}
        if weekday := parts["weekday"]:
            wanted = _WEEKDAYS.index(weekday.lower())
            possible = {order: day for order, day in possible.items() if (day // DAY_MS + 3) % 7 == wanted}
        if len(possible) == 1:
            return next(iter(possible))
        if parts["mark"] == "." or self._previous == (first - 1, second):
            return True
        return False if self._previous == (first, second - 1) else None


def _milliseconds(fraction: str) -> int:
    return int(fraction[:3].ljust(3, "0"))
