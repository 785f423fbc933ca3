"""What can be told of a gpunb log from its two ends, without reading its samples."""

import json
import os
import re
import socket
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

from gpunb.formats.gpulog_writer import SIGNATURE
from gpunb.formats.model import Device, Log, RunInfo, Status

_END_BYTES = 1 << 16
_SILENT_SECONDS = 60

_Record = TypeVar("_Record", RunInfo, Device)


def from_record(kind: type[_Record], content: Mapping[str, Any]) -> _Record:
    """Build `kind` from a record's fields. Unknown ones are skipped; one of the wrong type is a TypeError."""
    known = {field.name: content[field.name] for field in fields(kind) if field.name in content}
    hints = get_type_hints(kind)
    for name, value in known.items():
        allowed = get_args(hints[name]) or (hints[name],)
        fits = type(value) in allowed or value in allowed or (type(value) is int and float in allowed)
        if not fits or (isinstance(value, int | float) and not 0 <= value < 2**48):
            raise TypeError(f"{name} cannot be {value!r}")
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
    with suppress(OSError, ValueError, TypeError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(SIGNATURE)) == SIGNATURE.encode():
                    file.readline(100)
                    return from_record(RunInfo, json.loads(file.readline(_END_BYTES).removeprefix(b"#run ")))
    return None


def is_being_recorded(path: Path, info: RunInfo) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES))
        has_ended = re.search(rb"^#end \{.*\}\r?$", file.read(), re.MULTILINE)
    return not has_ended and sampler_lives(path, info)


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
    return silence < _SILENT_SECONDS + 3 * (info.interval or 0)


def find_run(path: Path, run_id: str) -> Path | None:
    """Return where a run's log is now: at `path`, or beside it under the name it was moved aside to."""

    def holds_run(candidate: Path) -> bool:
        info = peek_info(candidate)
        return info is not None and info.id == run_id

    if holds_run(path):
        return path
    with suppress(OSError):
        siblings = (other for other in path.parent.iterdir() if other.name.startswith(path.stem))
        return next(filter(holds_run, siblings), None)
    return None
