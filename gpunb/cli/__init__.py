"""The `gpunb` command. A mistake gets one line and a non-zero status."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from gpunb import __version__
from gpunb.errors import DeviceError
from gpunb.messages import say
from gpunb.recording.request import DEFAULT_INTERVAL
from gpunb.sources import SOURCE_NAMES
from gpunb.text import listed, reason_of

_LOG_HELP = "a log, a directory, a glob or a run's name"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"{message}. See {self.prog} --help.")
        raise SystemExit(2)


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-d",
        "--interval",
        type=float,
        metavar="SECONDS",
        help=f"time between samples (default: {DEFAULT_INTERVAL})",
    )
    add("-i", "--gpus", metavar="0,1|all", help="indices or UUIDs (default: those that this process may use)")
    add("--source", default="auto", help=f"one of: {listed(SOURCE_NAMES)}")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for another tool's log").add_argument
    add("--columns", metavar="FIELDS", help="the fields of an nvidia-smi query without a header")
    add("--tz", metavar="ZONE", help="the zone of times that were written without one")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="how to read 01/02/2025")
    add("--gpu-count", type=int, metavar="N", help="how many GPUs take turns in a query that names none")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="gpunb", description="Record what GPUs do, and ask the log about it.", allow_abbrev=False
    )
    top.add_argument("--version", action="version", version=f"gpunb {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        made.set_defaults(module=module)
        return made

    record = command("record", "recording", "record while a command runs, or until interrupted")
    _add_sampling(record)
    record.add_argument("-f", "--file", metavar="PATH", help="the log's file, or a directory for many ranks")
    record.add_argument("-n", "--name", help="what to call the run")
    record.add_argument("--max-bytes", type=int, metavar="N", help="rotate the log into parts of this size")
    record.add_argument(
        "--backups", type=int, metavar="N", help="how many earlier parts to keep (default: all)"
    )
    record.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    watch = command("watch", "watching", "show a log, or this machine, live in the terminal")
    watch.add_argument("path", nargs="?", help="a log, a directory or a glob (default: this machine)")
    watch.add_argument("-m", "--measurement", metavar="NAME", help="what the bars show")
    _add_sampling(watch)
    _add_reading(watch)

    summary = command("summary", "asking", "print a run's summary and findings")
    summary.add_argument("--json", action="store_true", help="print them as JSON")
    summary.add_argument(
        "--by", choices=("gpu", "span", "worker"), help="print the full table, with a row for each"
    )
    report = command("report", "asking", "write a run as one HTML file")
    report.add_argument("--no-code", action="store_true", help="leave the source lines out")
    export = command("export", "asking", "write a run as .gpulog, .csv or .parquet")
    for reader in (summary, report, export):
        reader.add_argument("log", nargs="?", help=f"{_LOG_HELP} (default: the last run)")
        reader.add_argument(
            "-d",
            "--interval",
            type=float,
            metavar="SECONDS",
            help="time between samples, if the log has no times",
        )
        reader.add_argument(
            "--every", metavar="PERIOD", help="reduce to one row a GPU and period, such as 10s"
        )
        _add_reading(reader)
    for writer in (report, export):
        writer.add_argument("target", nargs="?", metavar="output", help="the file to write")
        writer.add_argument("-o", "--output", metavar="PATH", help="the same, where no log is named")

    command("runs", "asking", "list the runs in the store, or below a directory").add_argument(
        "root", nargs="?"
    )
    command("doctor", "doctor", "say why nothing shows up, and what to do")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(
                as_flags(str(message).removeprefix("gpunb: "))
            )
            status: int = getattr(import_module(f"gpunb.cli.{options.module}"), options.command)(options) or 0
        if sys.stdout:
            sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, DeviceError, OSError) as error:
        say(as_flags(reason_of(error)))
        return 1
    except KeyboardInterrupt:
        return 130


def as_flags(message: str) -> str:
    """Name an argument of the Python interface by its flag."""
    message = message.replace("dayfirst=True or dayfirst=False", "--dayfirst or --no-dayfirst")
    message = re.sub(r"gpunb\.read\(path, columns=(\S+)\)", r"--columns \1", message)
    message = message.replace("gpunb.runs()", "`gpunb runs`").replace(
        "open a log with gpunb.read", "name a log"
    )
    names = "columns|interval|tz|every|gpu_count|max_bytes|backups"
    return re.sub(
        rf"\b({names})=(\")?",
        lambda match: f"--{match[1].replace('_', '-')}{' ' + match[2] if match[2] else ''}",
        message,
    )
