"""Reads the files of a run to their end."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpunb.errors import LogError
from gpunb.formats import limits, parquet, thinning
from gpunb.formats.blocks import Block
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import is_being_recorded, peek_info, status_of
from gpunb.formats.model import Log, Status
from gpunb.formats.parser import Options, Sighting
from gpunb.formats.reader import Batch, Reader
from gpunb.messages import write_to_stderr
from gpunb.text import counted, printable

PROGRESS_AFTER_SECONDS = 2.0
_ESTIMATE_AFTER_BYTES = 16 << 20
_THREADS, _MOST_THREADS = "gpunb-read", 4
_THIN_IT = 'Read it with every="10s", or a longer period'


class Thinning(NamedTuple):
    seconds: float
    witness: Callable[[Log, Block, bool], None]
    """Sees each block before it is thinned, and whether it is the host's."""


@dataclass
class Part:
    """All that one log holds."""

    log: Log
    status: Status = "unknown"
    samples: list[Block] = field(default_factory=list)
    host: list[Block] = field(default_factory=list)
    processes: list[Sighting | str] = field(default_factory=list)


class _Progress:
    def __init__(self, files: Sequence[LogFile]) -> None:
        self._shares = [0.0] * len(files)
        self._what = printable(files[0].worker) if len(files) == 1 else counted(len(files), "file")
        self._due = time.monotonic() + PROGRESS_AFTER_SECONDS
        self._width = 0

    def show(self, place: int, share: float) -> None:
        self._shares[place] = share
        # In a notebook, what another thread prints can land in another cell.
        if time.monotonic() >= self._due and not threading.current_thread().name.startswith(_THREADS):
            self._due = time.monotonic() + 0.5
            text = f"gpunb: reading {self._what}, {sum(self._shares) / len(self._shares):.0%}"
            write_to_stderr(f"\r{text:{self._width}}")
            self._width = len(text)

    def clear(self) -> None:
        if self._width:
            write_to_stderr(f"\r{'':{self._width}}\r")


def load(files: Sequence[LogFile], options: Options, every: Thinning | None) -> tuple[list[Part], list[str]]:
    """Return the logs in `files`, and what had to be left out. Of several files, one may be unreadable."""
    parts, damage, refusals = [], [], []
    progress = _Progress(files)

    def attempt(place: int) -> tuple[list[Part], list[str]] | LogError:
        try:
            return _load_file(files[place], options, every, progress, place)
        except LogError as error:
            return error

    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), _THREADS)
    try:
        for place, result in enumerate((pool.map if len(files) > 1 else map)(attempt, range(len(files)))):
            progress.show(place, 1)
            if isinstance(result, LogError):
                refusals.append(result)
                continue
            parts += result[0]
            damage += [
                f"{printable(files[place].worker)}: {text}" if len(files) > 1 else text for text in result[1]
            ]
    finally:
        pool.shutdown(cancel_futures=True)
        progress.clear()
    if not parts:
        raise (
            refusals[0]
            if refusals
            else LogError("This run's logs are gone. If you moved them, use gpunb.read.")
        )
    return parts, damage + [f"Skipped a file. {error}" for error in refusals]


def _load_file(
    file: LogFile, options: Options, every: Thinning | None, progress: _Progress, place: int
) -> tuple[list[Part], list[str]]:
    parts: dict[Log, Part] = {}
    if parquet.is_parquet(file.origin):
        for batch in parquet.batches_in(file):
            _add(parts, batch, every)
        return _finished(parts.values(), every), []

    path = file.origin if isinstance(file.origin, Path) else None
    # Asked first, so that a run that ends while it is read does not look dead.
    is_growing = bool(path and (info := peek_info(path)) and is_being_recorded(path, info))
    reader, held_bytes = Reader(file, options), 0
    for batch in reader.poll(is_final=not is_growing):
        held_bytes += _add(parts, batch, every)
        share = reader.source.offset / max(1, reader.source.size)
        progress.show(place, share)
        if every is None:
            _check_size(reader, held_bytes, share)
    if reader.calendar.guess and reader.calendar.dayfirst:
        return _load_file(file, options._replace(dayfirst=True), every, progress, place)
    reader.check_dates()
    kept = [parts.get(log) or Part(log) for log in reader.logs if not log.is_skipped]
    for part in kept:
        part.status = "recording" if is_growing and not part.log.ending else status_of(part.log, None)
    return _finished(kept, every), reader.damage()


def _add(parts: dict[Log, Part], batch: Batch, every: Thinning | None) -> int:
    """Keep a batch, and return about how many bytes that takes."""
    part, size = parts.setdefault(batch.log, Part(batch.log)), 0
    for block, blocks in ((batch.samples, part.samples), (batch.host, part.host)):
        if block:
            if every:
                every.witness(batch.log, block, blocks is part.host)
            blocks.append(thinning.summed(block, every.seconds) if every else block)
            size += 8 * len(block.gpu) * (len(block.columns) + 4)
    part.processes += _thinned_looks(batch.processes, every.seconds) if every else batch.processes
    return size


def _thinned_looks(records: list[Sighting | str], seconds: float) -> list[Sighting | str]:
    """gpunb looks at the processes once a second."""
    looks = [entry for entry in records if isinstance(entry, str) and entry[1] == "p"]
    skipped = set(looks) - set(looks[:: max(1, int(seconds))]) - set(looks[-1:])
    return [entry for entry in records if entry not in skipped] if skipped else records


def _finished(parts: Iterable[Part], every: Thinning | None) -> list[Part]:
    if every is None:
        return list(parts)
    for part in parts:
        part.samples, part.host = ([thinning.finished(b)] if b else [] for b in (part.samples, part.host))
        info = part.log.info
        info.interval = max(every.seconds, info.interval) if info.interval else None
        part.log.note(
            f"Each row covers {every.seconds:g} s: its memory and counters are maxima, the rest are means."
        )
    return list(parts)


def _check_size(reader: Reader, held_bytes: int, share: float) -> None:
    """Refuse early what would end with the kernel killed."""
    unpacked = reader.source.decoder.unpacked_bytes
    if unpacked > _ESTIMATE_AFTER_BYTES and unpacked / share > limits.UNPACKED_BYTES:
        raise reader.refusal(f"it unpacks to over {limits.UNPACKED_BYTES >> 30} GiB. {_THIN_IT}")
    if held_bytes > _ESTIMATE_AFTER_BYTES:
        import psutil

        if (needed := 2 * held_bytes / share) - held_bytes > psutil.virtual_memory().available:
            raise reader.refusal(f"it needs about {needed / 2**30:.1f} GiB, more than is free. {_THIN_IT}")
