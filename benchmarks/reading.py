"""How fast logs are read, and in how much memory, against a bare `pandas.read_csv` of the same file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import best_of, report, user_seconds

import gpunb
from gpunb.formats import loading
from gpunb.formats.gpulog_writer import Layout, opening_lines, record_line, stamp
from gpunb.formats.model import Device, RunInfo
from gpunb.measurements import GPU_NAMES, HOST_NAMES

GPUS, ROWS, START = 8, 700_000, 1_741_946_400_000
loading.PROGRESS_AFTER_SECONDS = 1e9
_VARIANTS = 997
_DMON = (
    "pwr gtemp mtemp sm mem enc dec jpg ofa mclk pclk pviol tviol fb bar1 ccpm sbecc dbecc pci rxpci txpci"
)
_PEAK = """
import sys, pandas, psutil, gpunb, gpunb.formats.frames
before = psutil.Process().memory_info().rss
frame = gpunb.read(sys.argv[1], every=sys.argv[2] or None).df
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(1024 * peak - before, frame.memory_usage().sum())
"""


def _random_rows(count: int, high: int) -> list[list[int]]:
    return list(np.random.default_rng(0).integers(0, high, (_VARIANTS, count)).tolist())


def write_dmon(path: Path, rows: int) -> None:
    names = _DMON.split()
    header = "#Date        Time         gpu" + "".join(f"{name:>7}" for name in names) + " \n"
    header += "#YYYYMMDD    HH:MM:SS     Idx" + f"{'%':>7}" * len(names) + " \n"
    tails = ["".join(f"{cell or '-':>7}" for cell in row) + " \n" for row in _random_rows(len(names), 2000)]
    with path.open("w") as file:
        for sample in range(rows // GPUS):
            when = stamp(START + 1000 * sample)
            file.write(header if sample % 6 == 0 else "")
            for gpu in range(GPUS):
                file.write(f" {when[:8]}    {when[9:17]}{gpu:8}{tails[(sample * GPUS + gpu) % _VARIANTS]}")


def write_gpulog(
    path: Path, rows: int, worker: str = "node", interval_ms: int = 250, has_ended: bool = True
) -> None:
    layout, host = Layout(GPU_NAMES), Layout(HOST_NAMES)
    values = (dict(zip(GPU_NAMES, row, strict=True)) for row in _random_rows(len(GPU_NAMES), 100))
    tails = [layout.sample_line("", 0, row)[5:] for row in values]
    info = RunInfo(worker, None, worker, START, interval_ms / 1000)
    processes = [[gpu, 4000 + gpu, "python", 2000.0, 90, True] for gpu in range(GPUS)]
    with path.open("w") as file:
        file.write(
            opening_lines(info, map(Device, range(GPUS))) + host.host_header() + layout.sample_header()
        )
        for sample in range(rows // GPUS):
            when = stamp(START + interval_ms * sample)
            file.writelines(
                f" {when} {gpu:3}{tails[(sample * GPUS + gpu) % _VARIANTS]}" for gpu in range(GPUS)
            )
            file.write(host.host_line(when, dict.fromkeys(HOST_NAMES, sample % 7)))
            if sample * interval_ms % 1000 == 0:
                file.write(
                    record_line("processes", {"time": START + interval_ms * sample, "rows": processes})
                )
        file.write(record_line("end", {"status": "finished"}) * has_ended)


def write_query(path: Path, rows: int) -> None:
    tails = [
        f"Example 9000, {a % 101} %, {b % 101} %, {c / 100:.2f} W, {30 + a % 50}, {b} MiB, 81559 MiB\n"
        for a, b, c in _random_rows(3, 70_000)
    ]
    with path.open("w") as file:
        file.write("timestamp, index, name, utilization.gpu [%], utilization.memory [%], power.draw [W], ")
        file.write("temperature.gpu, memory.used [MiB], memory.total [MiB]\n")
        for row in range(rows):
            when = stamp(START + 1000 * (row // GPUS) + 2 * (row % GPUS))
            file.write(f"{when[:4]}/{when[4:6]}/{when[6:]}, {row % GPUS}, {tails[row % _VARIANTS]}")


def split_only(path: Path) -> pd.DataFrame:
    if path.suffix == ".csv":
        return pd.read_csv(path)
    return pd.read_csv(path, sep=r"\s+", comment="#", header=None, na_values="-")


def _peak_and_frame(path: Path, every: str = "") -> list[int]:
    return list(
        map(
            int,
            subprocess.check_output(
                [sys.executable, "-c", _PEAK, path, every], stderr=subprocess.DEVNULL
            ).split(),
        )
    )


def main() -> None:
    cases = {"dmon.log": (write_dmon, 1.5), "own.gpulog": (write_gpulog, 1.5), "query.csv": (write_query, 3)}
    for name, (write, target) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), ROWS)
            assert len(gpunb.read(path).df) == ROWS
            own, bare = best_of(7, lambda: gpunb.read(path), lambda: split_only(path))
            report(f"{name}, {ROWS:,} rows: read / read_csv", own / bare, target, f"{own:.2f} s")
            if "--quick" in sys.argv:
                continue
            (work,) = best_of(2, lambda: gpunb.read(path), clock=user_seconds)
            write(path, 10 * ROWS)
            (larger,) = best_of(2, lambda: gpunb.read(path))
            (more_work,) = best_of(1, lambda: gpunb.read(path), clock=user_seconds)
            report(f"{name}, ten times the rows: user CPU / (10 × user CPU)", more_work / work / 10, 1.25)
            report(f"{name}, ten times the rows: time / (10 × time)", larger / own / 10, 1.25)
            peak, frame = _peak_and_frame(path)
            report(f"{name}, ten times the rows: peak memory / frame", peak / frame, 3)
            report(
                f'{name}, every="60s": peak memory / whole frame',
                _peak_and_frame(path, "60s")[0] / frame,
                None,
            )


if __name__ == "__main__":
    main()
