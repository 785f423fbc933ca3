"""Small helpers for text that people read."""

from collections.abc import Iterable
from html import escape


def printable(text: str) -> str:
    """Return `text` on one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(items: Iterable[object]) -> str:
    return ", ".join(str(item) for item in items)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def reason_of(error: BaseException) -> str:
    """Return an exception's own words, without errno's prefix."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def duration(seconds: float) -> str:
    if seconds < 99.95:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def energy(joules: float) -> str:
    if joules < 3600:
        return f"{joules:,.{int(joules < 10)}f} J"
    return f"{joules / 3600:.1f} Wh" if joules < 3.6e6 else f"{joules / 3.6e6:,.2f} kWh"


def mebibytes(mib: float) -> str:
    return f"{mib:,.0f} MiB" if mib < 1024 else f"{round(mib / 1024, 1):g} GiB"


def text_html(text: str) -> str:
    # JupyterLab looks for formulas in each run of text, so a dollar sign gets one of its own.
    return escape(printable(text)).replace("$", "<span>$</span>")
