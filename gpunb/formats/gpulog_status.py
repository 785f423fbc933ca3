"""What can be told of a gpunb log from its two ends, without reading its samples."""

import functools
import json
import os
import re
import socket
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

from gpunb.formats.gpulog_writer import SIGNATURE
from gpunb.formats.model import CodeLine, Device, Ending, Log, Mark, RunInfo, Span, Status
from gpunb.formats.times import Calendar

_END_BYTES = 1 << 16
_SILENT_SECONDS = 60
_ROW_TIME = re.compile(r"(?:#host)? (\d{8} \d\d:\d\d:\d\d\.\d{3}) ")

_Record = TypeVar("_Record", RunInfo, Device, Span, Mark, CodeLine, Ending)
_PART = re.compile(r"\.[0-9a-f]{8}\.part\d{4,}(?=\.|$)")
_hints_of: Callable[[Any], dict[str, Any]] = functools.cache(get_type_hints)


def from_record(kind: type[_Record], content: Mapping[str, Any]) -> _Record:
    """Build `kind` from a record's fields. Unknown ones are skipped; one of the wrong type is a TypeError."""
    known = {field.name: content[field.name] for field in fields(kind) if field.name in content}
    hints = _hints_of(kind)
    for name, value in known.items():
        allowed = get_args(hints[name]) or (hints[name],)
        fits = type(value) in allowed or value in allowed or (type(value) is int and float in allowed)
        if not fits or (isinstance(value, int | float) and not 0 <= value < 2**48):
            raise TypeError(f"{name} cannot be {value!r}")
        if isinstance(value, str):  # A name may come from a file name that is no valid text.
            known[name] = value.encode(errors="replace").decode()
    return kind(**known)


def ending_of(content: Mapping[str, Any]) -> Status:
    return cast(Status, content["status"]) if content.get("status") in get_args(Status) else "unknown"


def pid_space() -> str:
    """Name the machine and PID namespace, which containers on one machine do not share."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def peek_info(path: Path) -> RunInfo | None:
    """Return the run that `path` holds, or None if it is not a gpunb log."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(SIGNATURE)) == SIGNATURE.encode():
                    file.readline(100)
                    return from_record(RunInfo, json.loads(file.readline(_END_BYTES).removeprefix(b"#run ")))
    return None


def peek_times(path: Path) -> tuple[float | None, Status | None]:
    """Return the time of a log's last sample in milliseconds, and how it ended if it has."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES))
        lines = file.read().decode(errors="replace").splitlines()[::-1]
    times = (match[1] for line in lines if (match := _ROW_TIME.match(line)))
    last = Calendar().parse(next(times, ""))
    with suppress(ValueError, AttributeError, RecursionError):
        if ending := next((line for line in lines[:3] if line.startswith("#end ")), None):
            return last.ms if last else None, ending_of(json.loads(ending.removeprefix("#end ")))
    return last.ms if last else None, None


def peek_devices(path: Path) -> list[Device]:
    devices = []
    with path.open(errors="replace") as file, suppress(ValueError, TypeError):
        for line in takewhile(lambda line: line.startswith("#"), file):
            if line.startswith("#device "):
                devices.append(from_record(Device, json.loads(line.removeprefix("#device "))))
    return devices


def is_being_recorded(path: Path, info: RunInfo) -> bool:
    return peek_times(path)[1] is None and sampler_lives(path, info)


def status_of(log: Log, path: Path | None) -> Status:
    if log.ending or log.info.id is None or log.info.sampler_pid is None:
        return log.ending or "unknown"
    return "recording" if path and sampler_lives(path, log.info) else "died"


def overall_status(statuses: Collection[Status]) -> Status:
    by_weight: tuple[Status, ...] = ("recording", "died", "failed", "interrupted", "finished")
    return next((status for status in by_weight if status in statuses), "unknown")


def sampler_lives(path: Path, info: RunInfo) -> bool:
    """Tell a log that is still growing from one whose sampler was killed."""
    import psutil

    if info.sampler_pid is None:
        return False
    try:
        is_here = info.pid_space == pid_space()
        if is_here and psutil.Process(info.sampler_pid).status() == psutil.STATUS_ZOMBIE:
            return False
        silence = time.time() - path.stat().st_mtime
    except (OSError, OverflowError, psutil.NoSuchProcess):
        return False
    # A rank whose GPUs another rank samples may write nothing for hours.
    return (is_here and info.has_siblings) or silence < _SILENT_SECONDS + 3 * (info.interval or 0)


def part_path(path: Path, run_id: str, number: int) -> Path:
    return path.with_name(f"{path.stem}.{run_id[:8]}.part{number:04}{path.suffix}")


def is_part(path: Path) -> bool:
    return _PART.search(path.name) is not None


def earlier_parts(path: Path, run_id: str) -> list[Path]:
    """List the parts that were rotated out of a run's log, oldest first."""
    with suppress(OSError):
        split = ((other, *other.name.partition(f".{run_id[:8]}.part")) for other in path.parent.iterdir())
        # A log that was moved aside has a date after its parts' stem.
        parts = [other for other, stem, mark, _ in split if mark and f"{path.name}.".startswith(f"{stem}.")]
        return sorted(parts, key=lambda part: (len(part.name), part.name))
    return []


def find_run(path: Path, run_id: str) -> Path | None:
    """Return where a run's log is now: at `path`, or beside it under the name it was moved aside to."""

    def holds_run(candidate: Path) -> bool:
        info = peek_info(candidate)
        return info is not None and info.id == run_id

    if holds_run(path):
        return path
    with suppress(OSError):
        siblings = (
            other
            for other in path.parent.iterdir()
            if other.name.startswith(path.stem) and not is_part(other)
        )
        return next(filter(holds_run, siblings), None)
    return None
