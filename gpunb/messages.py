"""gpunb's own messages: its logger, and the few lines that a user must see unasked."""

import logging
import sys
from contextlib import suppress

from gpunb.text import listed, printable

logger = logging.getLogger("gpunb")
logger.addHandler(logging.NullHandler())

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_ALIASES = {"WARN": "WARNING", "FATAL": "CRITICAL"}


class _Fallback(logging.Handler):
    """Prints to the current stderr, unless the application has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers and len(logger.handlers) <= 2:
            say(f"{record.levelname.lower()}: {self.format(record)}")


_fallback = _Fallback()


def say(text: str) -> None:
    """Tell the user something on one line. Unlike a warning, it cannot be turned into an exception."""
    write_to_stderr(f"gpunb: {printable(text)}\n")


def write_to_stderr(text: str) -> None:
    """Where stderr is closed, this drops the text; `print` would raise or send it to stdout."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()


def set_log_level(level: int | str) -> None:
    """Show gpunb's messages from `level` up, those of the sampler process too. Takes a name or a number."""
    if isinstance(level, str):
        name = _ALIASES.get(level.strip().upper(), level.strip().upper())
        level = (
            int(name)
            if name.isdecimal()
            else getattr(logging, name)
            if name in (*_LEVELS, "NOTSET")
            else level
        )
    if not isinstance(level, int) or isinstance(level, bool) or level < 0:
        raise ValueError(f"There is no log level {level!r}. Give a number, or one of: {listed(_LEVELS)}.")
    logger.setLevel(level)
    logger.addHandler(_fallback)
    if client := sys.modules.get("gpunb.recording.client"):
        client.pass_on_log_level()


def get_log_level() -> int:
    """Return the level in force, as `logging` numbers it."""
    return logger.getEffectiveLevel()
