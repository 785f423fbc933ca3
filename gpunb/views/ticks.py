"""Round numbers for the axes of a picture. static/format.js does the same for the live plot."""

import math

_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


def round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough)


def ticks(start: float, end: float, step: float) -> list[float]:
    return [index * step for index in range(math.ceil(start / step), math.floor(end / step + 1e-9) + 1)]


def time_axis(start: float, end: float, count: int) -> tuple[str, dict[float, str]]:
    """Return the axis's unit, and its ticks with their labels."""
    rough = (end - start) / count
    if end <= 120:
        return "s", {tick: f"{round(tick, 3):g}" for tick in ticks(start, end, round_step(rough))}
    step = next((step for step in (1, 2, 5, 10, *_CLOCK_STEPS) if step >= rough), None) or 86400 * round_step(
        rough / 86400
    )
    has_hours = end >= 3600
    labels = {tick: clock(tick, has_hours) for tick in ticks(start, end, step)}
    return "h:min:s" if has_hours else "min:s", labels


def clock(seconds: float, has_hours: bool) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if has_hours else f"{minutes}:{seconds:02}"
