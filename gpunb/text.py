"""Small helpers for text that people read."""

from collections.abc import Iterable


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
