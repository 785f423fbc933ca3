"""Gives the logs of one run one origin for `elapsed`."""

from collections.abc import Mapping, Sequence

from gpunb.formats.model import Log
from gpunb.formats.times import DAY_MS


def is_dated(log: Log) -> bool:
    return log.info.start is not None and log.info.clock in ("utc", "local")


def offsets(logs: Sequence[Log]) -> dict[Log, float]:
    """Return how many seconds after the first of its kind each log starts. Without a clock that is 0."""
    dated = [log.info.start or 0 for log in logs if is_dated(log)]
    daily = [log.info.start for log in logs if log.info.start is not None and log.info.clock == "daily"]
    found = dict.fromkeys(logs, 0.0)
    for log in logs:
        if is_dated(log):
            found[log] = ((log.info.start or 0) - dated[0]) / 1000
        elif log.info.start is not None and log.info.clock == "daily":
            # Of two times of day, the nearer reading is meant: 23:59 is just before 00:01.
            found[log] = ((log.info.start - (dated or daily)[0] + DAY_MS / 2) % DAY_MS - DAY_MS / 2) / 1000
    return found


def origin_ms(shifts: Mapping[Log, float]) -> float | None:
    """Return the time at which the shifted `elapsed` is 0."""
    return next(
        ((log.info.start or 0) - 1000 * shift for log, shift in shifts.items() if is_dated(log)), None
    )
