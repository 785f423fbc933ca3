"""The magic's line. One parser reads it and writes its help."""

import argparse
import keyword
import os
import re
import shlex
from itertools import takewhile
from typing import NoReturn

from IPython.core.error import UsageError

from gpunb.arguments import measurement_names
from gpunb.measurements import CATALOGUE
from gpunb.recording.request import DEFAULT_INTERVAL
from gpunb.sources import SOURCE_NAMES
from gpunb.text import listed, printable

DISPLAYS = ("live", "picture", "none")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = listed("/".join(action.option_strings) for action in self._actions if action.option_strings)
        raise UsageError(
            printable(f"{self.prog}: {message}. The flags are: {flags}. %%gpulog? explains them.")
        )


def parser() -> argparse.ArgumentParser:
    found = _Parser(prog="%%gpulog", add_help=False, allow_abbrev=False, formatter_class=_Formatter)
    vars(found)["color"] = False  # Python 3.14 would put terminal colours into the help.
    add = found.add_argument
    add("name", nargs="?", metavar="NAME", help="what to call the run; {variables} are filled in")
    add(
        "-d",
        "--interval",
        type=float,
        default=DEFAULT_INTERVAL,
        metavar="SECONDS",
        help="time between samples, from 0.01 (default: %(default)s)",
    )
    add(
        "-i",
        "--gpus",
        metavar="0,1|all",
        help="indices as in nvidia-smi, or UUIDs (default: those that this process may use)",
    )
    add(
        "-m",
        "--measurement",
        action="append",
        default=[],
        metavar="NAME",
        help=f"what to plot first; sm,fb stacks two. One of: {listed(CATALOGUE)}",
    )
    add("-f", "--file", metavar="PATH", help="the log's file or directory (default: in the store)")
    add("-o", "--output", metavar="VARIABLE", help="where to put the run (else it is gpunb.last())")
    add("--source", default="auto", help=f"one of: {listed(SOURCE_NAMES)} (default: GPUNB_SOURCE, else auto)")
    add(
        "--display",
        metavar="|".join(DISPLAYS),
        help="picture needs no widget support (default: GPUNB_DISPLAY, else live)",
    )
    add("--no-code", action="store_true", help="keep the cell's source out of the log")
    add(
        "--cluster",
        metavar="CLIENT",
        help="the variable that holds a dask.distributed.Client, whose workers to record",
    )
    return found


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=100, max_help_position=34)


def parse(line: str) -> argparse.Namespace:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.escape, words.commenters = (
        True,
        "",
        "",
    )  # A backslash is part of a Windows path.
    try:
        arguments = list(takewhile(lambda word: word != "#", words))
    except ValueError as error:
        raise UsageError(f"%%gpulog: {str(error).lower()}.") from None
    flags = parser().parse_args(arguments)
    _check_name(flags.name, arguments)
    flags.measurement = measurement_names(flags.measurement)
    flags.display = flags.display or os.environ.get("GPUNB_DISPLAY") or DISPLAYS[0]
    for name in flags.measurement:
        if name not in CATALOGUE:
            raise UsageError(f"There is no measurement {name!r}. Choose from: {listed(CATALOGUE)}.")
    if flags.display not in DISPLAYS:
        raise UsageError(f"There is no display {flags.display!r}. Choose from: {listed(DISPLAYS)}.")
    if flags.output is not None and (not flags.output.isidentifier() or keyword.iskeyword(flags.output)):
        raise UsageError(f"-o takes the name of a variable, such as run, not {flags.output!r}.")
    return flags


def _check_name(name: str | None, words: list[str]) -> None:
    """Refuse the slips that would otherwise pass for a run's name."""
    if words in (["on"], ["off"]):
        raise UsageError(f"To record every cell or to end that, write %gpulog {name}, with one %.")
    for flag, value, following in zip(words, words[1:], words[2:], strict=False):
        is_index = flag in ("-i", "--gpus") and re.fullmatch(r"[\d,]+ [0-7]", f"{value} {following}")
        is_list = flag in ("-i", "--gpus", "-m", "--measurement") and value.endswith(",")
        if following == name and (is_index or is_list):
            raise UsageError(
                printable(
                    f"Write a list without spaces, as in {flag} {value.rstrip(',')},{name}; or the name first."
                )
            )
