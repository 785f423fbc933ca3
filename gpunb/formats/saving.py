"""Writes a run as .gpulog, .csv or .parquet."""

import csv
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from gpunb.errors import LogError
from gpunb.formats import parquet
from gpunb.formats.contents import Contents
from gpunb.formats.export_csv import KEYS, SIMULATED, ExportParser, as_text_cell
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import is_being_recorded, peek_info
from gpunb.formats.gpulog_writer import SUFFIX, opening_lines, record_line, unit_word
from gpunb.formats.loading import Part, load
from gpunb.formats.model import Log, RunInfo
from gpunb.formats.parser import Options
from gpunb.measurements import describe
from gpunb.text import listed, printable, reason_of

SUFFIXES = (SUFFIX, ".csv", ".parquet")
_ROWS_AT_ONCE = 50_000
_HEAD_BYTES = 1 << 16


def save(contents: Contents, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise LogError(
            f"Cannot tell a format from the name {path.name!r}. End it in one of: {listed(SUFFIXES)}."
        )
    if (info := peek_info(path)) and is_being_recorded(path, info):
        raise LogError(f"{path} is still being recorded. Choose another path.")
    if info.sampler_pid is not None if info else _is_another_tools_log(path):
        raise LogError(f"{path} is the log of another run, so it is left alone. Choose another path.")
    with replacing(path) as draft:
        if suffix == ".parquet":
            parquet.write(contents.df, [_merged(contents, worker) for worker in contents.workers], draft)
        else:
            with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
                (_write_csv if suffix == ".csv" else _write_gpulog)(contents, file)


def save_page(page: str, path: Path) -> None:
    is_page = path.suffix.lower() in (".html", ".htm") or _head_of(path).lower().startswith(b"<!doctype html")
    if not is_page and path.is_file() and path.stat().st_size:
        raise LogError(
            f"{path} exists and is not a report, so it is left alone. Choose a name that ends in .html."
        )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _is_another_tools_log(path: Path) -> bool:
    head = _head_of(path)
    if not head or parquet.is_parquet(head):
        return False
    try:
        parts, _ = load([LogFile(head, "log")], Options(dayfirst=True), None)
    except LogError as error:
        return "columns=" in str(error)  # It looks like a query without its header.
    return any(part.log.info.source != ExportParser.title for part in parts)


def _head_of(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write, which then takes the place of `path` whole, or not at all."""
    path = path.resolve()
    draft = path.with_name(f".gpunb-{uuid.uuid4().hex[:12]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if path.is_file():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except OSError as error:
        raise LogError(f"Cannot write {path}: {reason_of(error)}. Choose another path.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _write_csv(contents: Contents, file: TextIO) -> None:
    frame = contents.df
    names = [name for name in frame.select_dtypes("number").columns if name not in KEYS]
    marked = [SIMULATED] if contents.is_simulated else []
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*KEYS, *(as_text_cell(printable(str(name))) for name in names), *marked])
    zone = "+00:00" if frame["timestamp"].dt.tz else ""
    workers = {worker: as_text_cell(printable(worker)) for worker in contents.workers}
    for rows in _pieces(frame):
        times = [f"{time[:10]} {time[11:]}{zone}" if time else "" for time in _iso_times(rows)]
        numbers = [_texts(rows[name], missing="") for name in ("elapsed", "gpu", *names)]
        columns = [
            times,
            numbers[0],
            rows["worker"].map(workers),
            *numbers[1:],
            *(["true"] * len(rows) for _ in marked),
        ]
        writer.writerows(zip(*columns, strict=True))


def _merged(contents: Contents, worker: str) -> Log:
    """Describe one worker, whose samples may have come from several logs."""
    parts = [part for part in contents.parts if part.log.info.worker == worker]
    first = next((part.log for part in parts if part.log.info.start is not None), parts[0].log)
    is_zoned = contents.df["timestamp"].dt.tz is not None or contents.processes["timestamp"].dt.tz is not None
    has_date = first.info.start is not None and first.info.clock in ("utc", "local")
    info: RunInfo = replace(
        first.info,
        start=round((first.info.start or 0) - 1000 * contents.shifts[first]) if has_date else None,
        clock="utc" if is_zoned else "local",
        sampler_pid=None,
        pid_space=None,
        part=1,
        is_temporary=False,
        has_siblings=False,
        id=uuid.uuid4().hex if first.info.id else None,
    )
    log = Log(info, {gpu: device for (owner, gpu), device in contents.inventory.items() if owner == worker})
    for part in parts:
        log.units |= part.log.units
        log.last_words = part.log.last_words
        for note in part.log.notes:
            log.note(*note)
    status = replace(contents, parts=parts).status
    log.ending = "unknown" if status == "recording" else status
    return log


def _write_gpulog(contents: Contents, file: TextIO) -> None:
    for worker in contents.workers:
        log = _merged(contents, worker)
        file.write(opening_lines(log.info, log.devices.values()))
        for text in contents.damage:
            log.note(text)
        file.writelines(record_line("note", note._asdict()) for note in log.notes)
        _write_rows(contents.host[contents.host["worker"] == worker], log, file, is_host=True)
        _write_rows(contents.df[contents.df["worker"] == worker], log, file, is_host=False)
        for part in contents.parts:
            if part.log.info.worker == worker:
                _write_records(contents, part, file)
        _write_annotations(contents, log, file)
        file.write(record_line("end", {"status": log.ending, **vars(log.last_words)}))


def _write_records(contents: Contents, part: Part, file: TextIO) -> None:
    for when, sightings in groupby(contents.sightings(part), key=lambda sighting: sighting.when):
        rows = [[None if cell != cell else cell for cell in sighting.process] for sighting in sightings]
        file.write(record_line("processes", {"time": when and when.ms, "rows": rows}))


def _write_annotations(contents: Contents, log: Log, file: TextIO) -> None:
    def own(frame: pd.DataFrame) -> list[dict[Any, Any]]:
        rows = frame[frame["worker"] == log.info.worker].astype(object)
        return rows.where(rows.notna(), None).to_dict("records")

    def ms(elapsed: float) -> float:
        return round((log.info.start or 0) + 1000 * elapsed, 3)

    for number, row in enumerate(own(contents.spans)):
        times = {"start": ms(row["start"]), "end": ms(row["end"])}
        about = {key: row[key] for key in ("name", "depth", "rank", "peaks")}
        file.write(record_line("span", {"id": str(number), **times, **about}))
    for row in own(contents.marks):
        file.write(
            record_line("mark", {"name": row["name"], "time": ms(row["elapsed"]), "rank": row["rank"]})
        )
    if peaks := {gpu: mib for (worker, gpu), mib in contents.peaks.items() if worker == log.info.worker}:
        file.write(record_line("peaks", peaks))
    ids: dict[str, int] = {}
    for row in own(contents.stretches):
        code = {key: row[key] for key in ("line", "source", "function", "waits", "loads")}
        if (key := repr(code)) not in ids:
            ids[key] = len(ids) + 1
            file.write(record_line("line", {"id": ids[key], **code}))
        stretch = [ids[key], round(1000 * (row["end"] - row["start"]), 3)]
        file.write(record_line("lines", {"time": ms(row["start"]), "stretches": [stretch]}))


def _write_rows(frame: pd.DataFrame, log: Log, file: TextIO, is_host: bool) -> None:
    if frame.empty:
        return
    names = [name for name in frame.select_dtypes("number").columns if name not in KEYS]
    ms = frame["timestamp"].to_numpy("datetime64[ms]").astype(np.int64)
    if log.info.start is None or not np.array_equal((ms - log.info.start) / 1000, frame["elapsed"]):
        names.append("elapsed")
    headings = ["_".join(printable(str(name)).split()) for name in names]
    units = [unit_word(printable(describe(name, log.units.get(name, "")).unit)) for name in names]
    widths = [
        max(len(heading), len(unit), *map(len, _texts(frame[name].drop_duplicates(), missing="-")))
        for name, heading, unit in zip(names, headings, units, strict=True)
    ]
    cells = "".join(f" %{width}s" for width in widths)
    if is_host:
        file.write(f"#host-columns{cells % tuple(headings)}\n#host-units  {cells % tuple(units)}\n")
    else:
        file.write(f"#Date     Time         gpu{cells % tuple(headings)}\n")
        file.write(
            f"#YYYYMMDD HH:MM:SS.{'UTC' if log.info.clock == 'utc' else 'mmm'} Idx{cells % tuple(units)}\n"
        )
    template = f"#host %s{cells}\n" if is_host else f" %s %3s{cells}\n"
    for rows in _pieces(frame):
        times = [
            f"{t[:10].replace('-', '')} {t[11:]}" if t else f"{'-':>8} {'-':>12}" for t in _iso_times(rows)
        ]
        columns = [_texts(rows[name], missing="-") for name in (names if is_host else ["gpu", *names])]
        file.writelines(template % row for row in zip(times, *columns, strict=True))


def _pieces(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (frame.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(frame), _ROWS_AT_ONCE))


def _iso_times(rows: pd.DataFrame) -> list[str]:
    texts = np.datetime_as_string(rows["timestamp"].to_numpy("datetime64[ms]")).tolist()
    return ["" if text == "NaT" else text for text in texts]


def _texts(column: "pd.Series[float]", missing: str) -> list[str]:
    """Spell numbers so that they read back the same."""
    distinct, places = np.unique(column.to_numpy(np.float64), return_inverse=True)
    texts = [
        repr(value).removesuffix(".0") if math.isfinite(value) else missing for value in distinct.tolist()
    ]
    return list(np.array(texts, object)[places])
