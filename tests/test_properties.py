"""Seeded properties of the reader."""

import math
import random

import numpy as np
import pytest
from logs import DMON, PADDLE, PMON, QUERY, SNAPSHOTS, TEGRASTATS, read, read_damaged

import gpunb
from gpunb.formats import scanner
from gpunb.formats.blocks import join_blocks
from gpunb.formats.files import LogFile
from gpunb.formats.gpulog_writer import Layout, opening_lines, record_line, stamp
from gpunb.formats.model import Device, RunInfo
from gpunb.formats.parser import Options
from gpunb.formats.reader import Reader
from gpunb.measurements import CATALOGUE, GPU_NAMES

START = 1_741_996_700_000


def gpulog(rng, samples):
    """Return a log's text, and the rows that it holds."""
    names, gpus = rng.sample(GPU_NAMES, 6), sorted(rng.sample(range(12), 3))
    layout, host, rows = Layout(names), Layout(["cpu"]), []
    text = (
        opening_lines(RunInfo("id", "n\n#x", "w", START), map(Device, gpus))
        + host.host_header()
        + layout.sample_header()
    )
    for sample in range(samples):
        for gpu in gpus:
            values = {
                name: round(rng.uniform(-0.01, 1.01) * 10 ** CATALOGUE[name].digits, CATALOGUE[name].decimals)
                for name in names
                if rng.random() > 0.1
            }
            text += layout.sample_line(stamp(START + 750 * sample), gpu, values)
            rows.append([0.75 * sample, gpu, *(values.get(name, math.nan) for name in names)])
        text += host.host_line(stamp(START + 750 * sample), {"cpu": rng.random()})
        seen = [[gpus[0], 100 + sample, "python", 700.0, None, True]]
        text += record_line("processes", {"time": START + 750 * sample, "rows": seen})
    return text + record_line("end", {"status": "finished"}), np.array(rows)


def dmon(rng, samples):
    is_timed, text = rng.random() < 0.7, ""
    for sample in range(samples):
        if sample % 40 == 0:
            text += ("#Time    " if is_timed else "#") + "  gpu    pwr     sm     fb \n"
        for gpu in range(3):
            when = f" {stamp(START + 1000 * sample)[9:17]}" if is_timed else " "
            sm = rng.choice(["-", rng.randrange(101)])
            text += f"{when}{gpu:5}{rng.randrange(700):7}{sm:>7}{rng.randrange(10**5):7} \n"
    return text


def query(rng, samples):
    units = rng.choice([(" %", " W", " MiB"), ("", "", "")])
    text = "timestamp, index, utilization.gpu [%], power.draw [W], memory.used [MiB]\n"
    for sample in range(samples):
        for gpu in range(3):
            when = stamp(START + 1000 * sample + 3 * gpu)
            cells = (rng.randrange(101), f"{rng.uniform(0, 700):.2f}", rng.randrange(10**5))
            text += (
                f"{when[:4]}/{when[4:6]}/{when[6:]}, {gpu}, {', '.join(map('{}{}'.format, cells, units))}\n"
            )
    return text


def mangled(rng, data, edits):
    data = bytearray(data)
    for _ in range(edits):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        junk = [
            b"",
            b"\n",
            b" ",
            b"-",
            b".",
            b",",
            b"9" * 30,
            b"\0",
            b'"',
            b"e9",
            data[other : other + 40],
            rng.randbytes(2),
        ]
        data[at : at + rng.choice([0, 1, 1, 5])] = rng.choice(junk)
    return bytes(data)


MAKERS = {"gpulog": lambda rng, samples: gpulog(rng, samples)[0], "dmon": dmon, "query": query}


@pytest.mark.parametrize("seed", range(10))
def test_what_gpunb_writes_reads_back_equal(seed, tmp_path):
    text, rows = gpulog(random.Random(seed), 300)
    run = read(text)
    np.testing.assert_array_equal(run.df.drop(columns=["timestamp", "worker"]).to_numpy(), rows)
    for suffix in ("gpulog", "csv", "parquet"):
        assert gpunb.read(run.save(tmp_path / f"saved.{suffix}")).df.equals(run.df)


@pytest.mark.parametrize("kind", [*MAKERS, "query again", "tegrastats", *SNAPSHOTS])
def test_a_log_cut_at_any_byte_gives_a_prefix_of_the_rows(kind):
    if kind in SNAPSHOTS or kind == "tegrastats":
        data = (SNAPSHOTS[kind][0] if kind in SNAPSHOTS else TEGRASTATS).encode()
    else:
        data = MAKERS[kind.split()[0]](random.Random(len(kind) + 2), 2).encode()
    whole, longest = read(data).df, 0
    for end in range(max(1, len(data) - 330), len(data) + 1):
        try:
            frame = read_damaged(data[:end]).df
        except gpunb.LogError:
            assert longest == 0
            continue
        expected = whole.head(len(frame))
        if kind in (
            "rocm list",
            "amd-smi text",
        ):  # These give a GPU's values a line each, so a row may lack some.
            expected = expected[frame.columns].where(frame.notna())
        assert frame.empty or frame.dropna(axis=1, how="all").equals(expected.dropna(axis=1, how="all")), (
            data[:end]
        )
        longest = max(longest, len(frame))
    assert longest == len(whole)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", MAKERS)
def test_a_file_read_as_it_grows_equals_the_file_read_whole(kind, encoding, tmp_path):
    rng = random.Random(kind)
    data = MAKERS[kind](rng, 400).replace("\n", "\r\n").encode(encoding)
    reader, blocks, written = Reader(LogFile(tmp_path / "a.log", "log"), Options(), follow=True), [], 0
    with (tmp_path / "a.log").open("wb", buffering=0) as file:
        while written < len(data):
            written += file.write(data[written : written + rng.choice([1, 1, 7, 90, 900, 20_000])])
            blocks += [batch.samples for batch in reader.poll() if batch.samples]
    reader.source.close()

    grown, whole = join_blocks(blocks), read(data).df
    for name, column in {"elapsed": grown.elapsed, "gpu": grown.gpu, **grown.columns}.items():
        np.testing.assert_array_equal(column, whole[name])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", MAKERS)
def test_the_fast_paths_agree_with_the_line_parsers(kind, seed, monkeypatch):
    rng = random.Random(seed)
    data = MAKERS[kind](rng, 600).encode()
    data = data[:3000] + mangled(rng, data[3000:], 150)
    fast = read_damaged(data)
    monkeypatch.setattr(scanner, "_BULK_LINES", 10**9)
    slow = read_damaged(data)
    assert len(fast.df) > 1000
    assert (fast.df.equals(slow.df), fast.host.equals(slow.host), fast.notes) == (True, True, slow.notes)
    assert fast.processes.equals(slow.processes)
    assert kind != "gpulog" or len(fast.processes) > 400


SAMPLES = {"dmon": DMON, "query": QUERY, "paddle": PADDLE, "pmon": PMON, "tegrastats": TEGRASTATS}
SAMPLES |= {tool: text for tool, (text, _) in SNAPSHOTS.items()} | {"gpulog": gpulog(random.Random(0), 2)[0]}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", SAMPLES)
def test_mangled_input_gives_a_run_or_a_log_error(kind):
    rng, runs = random.Random(kind), 0
    for attempt in range(60):
        try:
            run = read_damaged(mangled(rng, SAMPLES[kind].encode() * 2, rng.randint(1, 8)))
        except gpunb.LogError:
            continue
        assert np.isfinite(run.df.elapsed).all()
        if attempt % 10 == 0:
            assert len(run.summary()) <= len(run.devices)
            assert run.processes.pid.notna().all()
            assert "image/png" in run._repr_mimebundle_()[0]
        runs += 1
    assert runs > 20
