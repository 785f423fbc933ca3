"""The Parquet file that `run.save` writes: `run.df`, with each worker's description in its metadata."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpunb.errors import LogError
from gpunb.formats.blocks import Block
from gpunb.formats.export_csv import KEYS
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_status import from_record
from gpunb.formats.model import Device, Log, RunInfo
from gpunb.formats.reader import Batch
from gpunb.text import listed, printable

if TYPE_CHECKING:
    import pandas as pd

_METADATA = b"gpunb"


def _pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise LogError("Parquet needs pyarrow. Run pip install 'gpunb[parquet]', or use .csv.") from None
    return pyarrow


def is_parquet(origin: Path | bytes) -> bool:
    if isinstance(origin, bytes):
        return origin.startswith(b"PAR1")
    with suppress(OSError), origin.open("rb") as file:
        return file.read(4) == b"PAR1"
    return False


def write(frame: "pd.DataFrame", logs: Sequence[Log], path: Path) -> None:
    arrow = _pyarrow()
    table = arrow.Table.from_pandas(frame, preserve_index=False)
    about = [{"run": asdict(log.info), "devices": list(map(asdict, log.devices.values()))} for log in logs]
    metadata = {**table.schema.metadata, _METADATA: json.dumps(about)}
    arrow.parquet.write_table(table.replace_schema_metadata(metadata), path)


def batches_in(file: LogFile) -> Iterator[Batch]:
    arrow = _pyarrow()
    label = printable(str(file.origin) if isinstance(file.origin, Path) else file.worker)
    try:
        table = arrow.parquet.ParquetFile(
            io.BytesIO(file.origin) if isinstance(file.origin, bytes) else file.origin
        )
        if lacking := [key for key in KEYS if key not in table.schema_arrow.names]:
            raise ValueError(f"it lacks {listed(lacking)}")
        logs = _logs_in((table.schema_arrow.metadata or {}).get(_METADATA, b"[]"))
        yield from (Batch(log, None, None, []) for log in logs.values())
        for piece in table.iter_batches():
            for worker, rows in piece.to_pandas().groupby("worker", sort=False, observed=True):
                log = logs.setdefault(str(worker), Log(RunInfo(worker=str(worker)), is_exact=True))
                yield Batch(log, _block(rows, log), None, [])
        if not logs:
            raise ValueError("it holds no rows")
    except (arrow.ArrowException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise LogError(
            f"Cannot read {label}: {printable(str(error))}. Only Parquet files from run.save can be opened."
        ) from None


def _logs_in(metadata: bytes) -> dict[str, Log]:
    logs = {}
    for entry in json.loads(metadata):
        info, devices = from_record(RunInfo, entry["run"]), [from_record(Device, d) for d in entry["devices"]]
        info.start = info.sampler_pid = None
        logs[info.worker] = Log(info, {device.gpu: device for device in devices}, is_exact=True)
    return logs


def _block(rows: "pd.DataFrame", log: Log) -> Block:
    times = rows["timestamp"]
    ms = times.dt.tz_convert(None) if times.dt.tz else times
    time = np.where(times.isna(), np.nan, ms.to_numpy("datetime64[ms]").astype(np.int64))
    elapsed, gpu = rows["elapsed"].to_numpy(np.float64), rows["gpu"].to_numpy(np.int64)
    if not np.isfinite(elapsed).all():
        raise ValueError("elapsed has gaps")
    if log.info.start is None and not np.isnan(time[0]):
        log.info.clock, log.info.start = "utc" if times.dt.tz else "local", round(time[0] - 1000 * elapsed[0])
    for number in np.unique(gpu).tolist():
        log.devices.setdefault(number, Device(number))
    numbers = rows.drop(columns=list(KEYS)).select_dtypes("number")
    return Block(time, elapsed, gpu, {str(name): numbers[name].to_numpy(np.float64) for name in numbers})
