"""Checks on what users pass to `read`, `watch` and a run's methods. Each error names the argument and what it takes."""

import math
import os
import re
from collections.abc import Iterable
from datetime import timedelta, timezone, tzinfo
from numbers import Integral, Real
from pathlib import Path

from gpunb.formats import limits
from gpunb.formats.parser import Options

PathLike = str | os.PathLike[str]

_PERIOD = re.compile(
    r"(?=.)(\d+\.?\d*|\.\d+)? *(ms|s|sec|seconds?|m|min|minutes?|h|hours?|d|days?)?", re.IGNORECASE
)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"Expected a path, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text or "\n" in text[:4096] or len(text) > 4096:
        raise ValueError(f"{text[:40]!r} is not a path. To read a log from a string, pass io.StringIO(text).")
    return Path(os.path.expanduser(text)).absolute()


def as_seconds(name: str, period: object) -> float | None:
    seconds = math.nan
    if period is None:
        return None
    if isinstance(period, timedelta):
        seconds = period.total_seconds()
    elif isinstance(period, Real) and not isinstance(period, bool):
        seconds = float(period)
    elif isinstance(period, str) and (match := _PERIOD.fullmatch(period.strip())):
        unit = (match[2] or "s").lower()
        seconds = float(match[1] or 1) * (0.001 if unit == "ms" else _SECONDS_IN[unit[0]])
    if not 0.001 <= seconds < 1e9:
        raise ValueError(f'{name}= takes seconds, or a period such as "10s" or "5min", not {period!r}.')
    return seconds


def _as_zone(tz: object) -> tzinfo | None:
    # A pytz zone gives wrong offsets unless it is used through its own methods.
    tz = getattr(tz, "zone", None) or tz
    if tz is None or isinstance(tz, tzinfo):
        return tz
    if tz == "UTC":
        return timezone.utc
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d):?([0-5]\d)?", str(tz)):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(str(tz))
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f'There is no time zone {tz!r}. Give tz= a name such as "Europe/Paris", or "+08:00".'
        ) from None


def _as_columns(columns: str | Iterable[str] | None) -> tuple[str, ...]:
    from gpunb.formats.query_fields import Field

    if columns is None:
        return ()
    if isinstance(columns, str):
        columns = re.sub(r"^.*--query-[a-z-]+[= ]|\s+--?[a-z].*$", "", columns).split(",")
    names = tuple(str(name).strip() for name in columns)
    try:
        is_usable = any(field.is_nvidias or field.role == "pid" for field in list(map(Field, names)))
    except ValueError:
        is_usable = False
    if not is_usable or len(names) > limits.COLUMNS:
        raise ValueError(
            'columns= takes the fields of an nvidia-smi query, such as "timestamp,index,utilization.gpu", '
            f"not {names!r:.200}."
        )
    return names


def read_options(
    columns: str | Iterable[str] | None,
    interval: object,
    tz: object,
    dayfirst: bool | None,
    gpu_count: object,
) -> Options:
    if gpu_count is not None and not (isinstance(gpu_count, Integral) and 1 <= int(gpu_count) <= limits.GPUS):
        raise ValueError(f"gpu_count= takes a whole number from 1 to {limits.GPUS}, not {gpu_count!r}.")
    count = None if gpu_count is None else int(gpu_count)
    return Options(_as_columns(columns), as_seconds("interval", interval), _as_zone(tz), dayfirst, count)


def measurement_names(measurement: str | Iterable[str] | None) -> list[str]:
    entries = [measurement] if isinstance(measurement, str) else measurement or []
    return list(dict.fromkeys(name.strip() for entry in entries for name in entry.split(",") if name.strip()))
