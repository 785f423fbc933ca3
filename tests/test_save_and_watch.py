import os
import sys
from pathlib import Path

import pytest
from logs import DMON, PADDLE, PMON, QUERY, SNAPSHOTS, read
from support import wait_until

import gpunb
from gpunb.formats import saving
from gpunb.formats.files import files_at
from gpunb.formats.parser import Options
from gpunb.views.feed import Feed

RANKS = "".join(
    f"{rank}: {line}\n" for rank in (0, 1) for line in DMON.replace(":58", f":5{rank}").splitlines()
)
UNTIMED = "# gpu  sm\n0 1\n0 2\n"


@pytest.mark.parametrize("suffix", [".gpulog", ".csv", ".parquet"])
@pytest.mark.parametrize(
    "text", [DMON, QUERY, PADDLE, RANKS, UNTIMED, SNAPSHOTS["rocm json"][0]], ids=range(6)
)
def test_what_is_saved_reads_back(text, suffix):
    run = read(text)
    assert gpunb.read(run.save(f"out/run{suffix}")).df.equals(run.df)


def test_a_gpulog_keeps_everything(driver):
    driver.set(0, processes=1, pid0=os.getpid(), fan=-3)
    for run in (gpunb.start("kept").stop(), read(PADDLE), read(PMON), read(UNTIMED)):
        again = gpunb.read(run.save("copy.gpulog"))
        assert (again.name, again.status, again.notes) == (run.name, run.status, run.notes)
        for frame in ("df", "host", "devices", "processes"):
            assert getattr(again, frame).equals(getattr(run, frame)), frame


@pytest.mark.parametrize("suffix", [".gpulog", ".csv", ".parquet"])
def test_simulated_data_says_so_after_saving(simulated, suffix):
    assert "simulated" in str(gpunb.read(gpunb.start().stop().save(f"a{suffix}")))


def test_a_name_is_no_formula_in_a_spreadsheet():
    Path('=SUM(1,"2").log').write_text(DMON)
    path = gpunb.read('=SUM(1,"2").log').save("a.csv")
    assert ""","'=SUM(1,""2"")",""" in path.read_text()
    assert gpunb.read(path).workers == ['=SUM(1,"2")']


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fill_the_disk(contents, file):
        file.write("half")
        raise OSError(28, "No space left on device")

    Path("a.csv").write_text("old")
    monkeypatch.setattr(saving, "_write_csv", fill_the_disk)
    with pytest.raises(gpunb.LogError, match="No space left"):
        read(DMON).save("a.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_save_refuses_an_unknown_suffix_and_the_runs_own_source(monkeypatch):
    Path("a.csv").write_text(QUERY)
    run = gpunb.read("a.csv")
    with pytest.raises(gpunb.LogError, match=r"\.gpulog, \.csv, \.parquet"):
        run.save("a.xlsx")
    with pytest.raises(ValueError, match="own log"):
        run.save("a.csv")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(gpunb.LogError, match="pip install"):
        run.save("a.parquet")


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def shown(feed, gpu=0):
    feed.poll()
    return [trace.column("sm").tolist() for (_, number), trace in feed.chart.traces.items() if number == gpu]


@pytest.fixture
def following(tmp_path):
    (tmp_path / "logs").mkdir()
    feeds = []

    def follow(path):
        feeds.append(Feed(lambda: files_at(path), Options()))
        return feeds[-1]

    yield follow
    for feed in feeds:
        feed.close()


def test_watching_reads_only_new_whole_lines(tmp_path, following):
    log = tmp_path / "a.log"
    log.write_text("# gpu    sm\n" + "    0    11\n" * 40 + "    0    2")
    feed = following(log)
    assert shown(feed) == [[11] * 40]

    with log.open("r+") as file:  # What was read is not read again, so a change to it goes unseen.
        file.seek(12 * 39)
        file.write("    0    99")
    append(log, "2\n")
    assert shown(feed) == [[11] * 40 + [22]]


def test_watching_goes_on_through_truncation_and_rotation(tmp_path, following):
    log = tmp_path / "a.log"
    log.write_text("# gpu  sm\n0 1\n")
    feed = following(log)
    assert shown(feed) == [[1]]
    log.write_text("0 2\n")
    assert shown(feed) == [[1, 2]]
    append(log, "0 3\n")
    log.rename(tmp_path / "a.log.1")
    assert shown(feed) == [[1, 2, 3]]
    log.write_text("# gpu  sm\n0 4\n")
    assert shown(feed) == [[1, 2, 3, 4]]


def test_a_guess_at_the_number_of_gpus_is_corrected(tmp_path, following):
    log = tmp_path / "a.log"
    log.write_text("timestamp, utilization.gpu [%]\n2025/03/14 10:00:00.000, 1 %\n")
    feed = following(log)
    assert shown(feed) == [[1]]
    append(log, "2025/03/14 10:00:00.004, 2 %\n2025/03/14 10:00:01.000, 3 %\n")
    assert (shown(feed), shown(feed, gpu=1)) == ([[1, 3]], [[2]])
    log.write_text("2025/03/14 10:00:01.004, 4 %\n")
    assert (shown(feed), shown(feed, gpu=1)) == ([[1, 3]], [[2, 4]])


def test_the_latest_entry_of_a_list_shows_once_the_file_rests(tmp_path, following):
    (tmp_path / "a.log").write_text("GPU[0]\t\t: GPU use (%): 50\n")
    feed = following(tmp_path / "a.log")
    feed.poll()
    assert shown(feed) == [[50]]


def test_watching_a_directory_picks_up_new_files(tmp_path, following):
    feed = following(tmp_path / "logs")
    assert shown(feed) == []
    for name in ("a", "b"):
        (tmp_path / f"logs/{name}.log").write_text(UNTIMED)
        feed.poll()
    assert shown(feed) == [[1, 2], [1, 2]]


def test_watch_defaults_to_the_newest_run_and_ends_with_it(simulated):
    with gpunb.record("long"):
        widget = gpunb.watch()
        assert (widget._shown.name, widget._shown.status) == ("long", "recording")
    wait_until(lambda: widget._shown.status == "finished")
    widget.close()


def test_watch_refuses_what_cannot_become_a_log():
    Path("model.pt").write_bytes(bytes(range(256)))
    for path, answer in (("model.pt", "binary"), ("missing.log", "does not exist")):
        with pytest.raises(gpunb.LogError, match=answer):
            gpunb.watch(path)


@pytest.mark.parametrize(
    "data",
    [QUERY.encode("utf-16"), f"Job 12\n{QUERY}".encode(), QUERY.partition("\n")[2].encode(), DMON.encode()],
)
def test_save_leaves_any_other_tools_log_alone(tmp_path, data):
    (tmp_path / "b.csv").write_bytes(data)
    with pytest.raises(gpunb.LogError, match="left alone"):
        read(DMON).save("b.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "gpulog"])
@pytest.mark.parametrize("old", ["", "name,loss\na,0.5\n"])
def test_save_replaces_other_files_and_its_own(tmp_path, suffix, old):
    (tmp_path / f"b.{suffix}").write_text(old)
    for text in (DMON, QUERY):
        assert len(gpunb.read(read(text).save(f"b.{suffix}")).df) == len(read(text).df)
