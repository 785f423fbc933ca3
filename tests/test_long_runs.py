"""Rotation, the store's cap, the list of runs, and gpunb's own messages."""

import gc
import logging
import shutil
import time
from pathlib import Path

import pytest
from support import output_of, wait_for_samples, wait_until

import gpunb
from gpunb import messages
from gpunb.recording import pruning

pytestmark = pytest.mark.usefixtures("simulated")


def parts():
    return sorted(Path().glob("a.*.part*.gpulog"))


def test_parts_stand_alone_and_read_joins_them():
    with gpunb.record(path="a.gpulog", interval=0.01, max_bytes=8000) as run, gpunb.span("all of it"):
        feed = run._origin.feed()
        wait_until(lambda: feed.poll() or len(parts()) >= 4)
    feed.poll()

    whole = gpunb.read("a.gpulog")
    alone = [
        gpunb.read(shutil.copy(part, f"alone-{n}.gpulog")) for n, part in enumerate((*parts(), "a.gpulog"))
    ]
    assert all(path.stat().st_size <= 8000 for path in (*parts(), run.path))
    assert all(len(part.devices) == 4 and "simulated" in part.notes[0] for part in alone)
    assert (
        sum(len(part.df) for part in alone)
        == len(whole.df)
        == 4 * feed.chart.traces[whole.workers[0], 0].tally().samples
    )
    assert whole.df.equals(run.df)
    assert whole.df.elapsed.is_monotonic_increasing
    assert (whole.status, whole.spans.name.tolist(), alone[2].spans.name.tolist()) == (
        "finished",
        ["all of it"],
        ["all of it"],
    )
    assert (len(whole.notes), len(gpunb.runs())) == (1, 1)


def test_backups_bound_the_parts_and_the_run_says_that_its_start_is_gone():
    with gpunb.record(path="a.gpulog", interval=0.01, max_bytes=6000, backups=1) as run:
        wait_until(lambda: any(int(part.suffixes[1].removeprefix(".part")) > 3 for part in parts()))
    assert len(parts()) == 1
    assert run.df.elapsed[0] > 0
    assert any("start is missing" in note for note in run.notes)


@pytest.mark.parametrize(
    ("options", "answer"), [({"max_bytes": 10}, "from 1,000"), ({"backups": 2}, "give max_bytes")]
)
def test_bad_rotation_is_refused(options, answer):
    with pytest.raises(ValueError, match=answer):
        gpunb.start(**options)


def test_the_store_drops_only_the_oldest_finished_unnamed_runs_that_nobody_holds(tmp_path):
    store = tmp_path / "store"
    named, given = gpunb.start("named").stop().path, gpunb.start(path=store / "mine.gpulog").stop().path
    held = gpunb.start().stop()
    oldest, newer = (gpunb.start().stop().path for _ in range(2))
    recording = gpunb.start().path
    gc.collect()

    pruning.prune(store, sum(path.stat().st_size for path in store.glob("2*")) - oldest.stat().st_size // 2)
    assert (oldest.exists(), newer.exists()) == (False, True)
    output_of(f"from gpunb.recording.pruning import *; prune(Path({str(store)!r}), 0)")
    assert set(store.glob("*.gpulog")) == {named, given, held.path, recording}


def test_the_sampler_keeps_the_store_under_its_cap(monkeypatch):
    first = gpunb.start().stop().path
    gc.collect()
    monkeypatch.setenv("GPUNB_STORE_BYTES", "1")
    with gpunb.record():
        wait_until(lambda: not first.exists())


def test_runs_lists_the_store_newest_first():
    with gpunb.record("first", gpus="0,1") as first:
        time.sleep(0.3)
    with gpunb.record("second", path="b.gpulog"):
        table = gpunb.runs()
    assert table[["name", "workers", "gpus", "status"]].to_numpy().tolist() == [
        ["second", 1, 4, "recording"],
        ["first", 1, 2, "finished"],
    ]
    assert table.iloc[1][["path", "start", "seconds"]].tolist() == [
        first.path,
        first.df.timestamp[0],
        first.df.elapsed.max(),
    ]


def test_last_prefers_this_notebooks_runs(monkeypatch):
    for notebook in ("mine", "other"):
        monkeypatch.setenv("JPY_SESSION_NAME", f"{notebook}.ipynb")
        run = gpunb.start(notebook).stop()
    monkeypatch.setenv("JPY_SESSION_NAME", "mine.ipynb")
    assert output_of("import gpunb; print(gpunb.last().name)") == "mine"
    assert ".ipynb" not in run.path.read_text()


def test_the_log_level_reaches_the_sampler(caplog):
    try:
        gpunb.start().stop()
        assert caplog.records == []
        with gpunb.record() as run:
            gpunb.set_log_level("iNfO")
            wait_for_samples(gpunb.start())
        assert gpunb.get_log_level() == logging.INFO
        assert f"Recording {run.path.parent}" in caplog.text
        with pytest.raises(ValueError, match="DEBUG, INFO"):
            gpunb.set_log_level("loud")
    finally:
        messages.logger.setLevel(logging.NOTSET)
        messages.logger.removeHandler(messages._fallback)
