"""What goes wrong around a recording costs neither the job nor what was written."""

import os
import resource
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import is_gone, python, sampler_of, wait_for_samples, wait_until

import gpunb
from gpunb.recording import client

WITH_A_FORKED_WORKER = """
    import os, time, gpunb
    run = gpunb.start("doomed", interval=0.02)
    if (worker := os.fork()) == 0:
        time.sleep(60); os._exit(0)
    print(worker)
    time.sleep(60)
"""


@pytest.mark.parametrize("is_sampler_killed_too", [False, True])
def test_a_killed_job_reads_as_died_and_leaves_no_sampler(simulated, is_sampler_killed_too):
    with python(WITH_A_FORKED_WORKER) as job:
        worker = psutil.Process(int(job.stdout.readline()))
        run = gpunb.last()
        wait_for_samples(run)
        sampler, rows = sampler_of(run), len(run.df)
        assert run.status == "recording"
        if is_sampler_killed_too:
            sampler.kill()
        job.kill()
        wait_until(lambda: is_gone(sampler), 10)
        worker.kill()
    assert (run.name, run.status) == ("doomed", "died")
    assert len(run.df) >= rows


def test_a_script_that_ends_without_stopping_leaves_an_interrupted_run(simulated):
    with python("import gpunb; gpunb.start()") as job:
        assert job.wait() == 0
    assert gpunb.last().status == "interrupted"


def test_a_killed_sampler_is_reported_and_the_next_run_gets_a_new_one(simulated, capsys):
    with gpunb.record() as run:
        sampler_of(run).kill()
        wait_until(lambda: run.status == "died")
    assert "sampler died" in capsys.readouterr().err
    assert len(run.df) >= 4
    assert gpunb.start().stop().status == "finished"


def test_a_full_disk_loses_only_what_found_no_room(simulated, capsys):
    with gpunb.record(interval=0.02) as run:
        sampler, unlimited = sampler_of(run), resource.RLIM_INFINITY
        sampler.rlimit(resource.RLIMIT_FSIZE, (run.path.stat().st_size + 1000, unlimited))
        wait_until(lambda: any("Samples were lost" in note for note in run.notes))
        kept = run.df
        sampler.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        wait_for_samples(run)
    again = gpunb.read(run.path)
    assert "Samples were lost" in capsys.readouterr().err
    assert again.df.head(len(kept)).equals(kept)
    assert len(again.df) > len(kept)
    assert not any("Dropped" in note for note in again.notes)


@pytest.mark.parametrize(
    ("options", "goes_on"),
    [
        ({"path": "logs/a.gpulog"}, False),
        ({"path": "logs/a.gpulog"}, True),
        ({"path": "logs/job/"}, True),
        ({"path": "logs/a.gpulog", "max_bytes": 100_000}, True),
        ({}, True),
    ],
)
def test_a_deleted_log_directory_loses_no_sample(simulated, tmp_path, monkeypatch, capsys, options, goes_on):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = Path("logs" if options else "store").absolute()
    with gpunb.record(interval=0.01, **options) as run:
        (sampler := sampler_of(run)).suspend()  # It must not rotate yet.
        feed, before = run._origin.feed(), run.df
        shutil.rmtree(folder)
        sampler.resume()
        if goes_on:
            wait_until(lambda: len(run.df) > len(before) + 800)
    feed.poll()
    feed.close()

    assert (run.status, feed.chart.status, folder.exists()) == ("finished", "finished", False)
    assert "goes on in a copy" in capsys.readouterr().err
    assert not any("lost" in note for note in run.notes)
    assert run.df.head(len(before)).equals(before)
    assert gpunb.read(run.path).df.equals(run.df)
    assert gpunb.last().df.equals(run.df)


def test_a_deleted_log_is_rescued_though_another_has_taken_its_path(simulated):
    first = gpunb.start(path="logs/a.gpulog")
    shutil.rmtree("logs")
    second = gpunb.start(path="logs/a.gpulog", gpus=1)
    assert [run.stop().df.gpu.nunique() for run in (first, second)] == [4, 1]


def test_a_path_that_cannot_be_written_is_refused_before_the_block(simulated):
    with pytest.raises(gpunb.LogError, match="Choose another path"):
        gpunb.start(path="/proc/version.d/a.gpulog")


@pytest.mark.parametrize("is_taken", [False, True])
def test_an_unwritable_store_falls_back_to_a_private_temp_folder(simulated, tmp_path, monkeypatch, is_taken):
    monkeypatch.setenv("GPUNB_DIR", "/proc/version.d")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = tmp_path / f"gpunb-{os.getuid()}"
    if is_taken:
        usual.mkdir()
        usual.chmod(0o777)
    run = gpunb.start().stop()
    assert (run.path.parent == usual) != is_taken
    assert run.path.parent.stat().st_mode & 0o777 == 0o700
    assert any("cannot write to /proc/version.d" in note for note in run.notes)


def test_a_driver_that_hangs_does_not_hold_the_block(driver):
    with gpunb.record(interval=0.02) as run:
        wait_for_samples(run)
        stuck = sampler_of(run)
        driver.set(0, hangs=1)
        time.sleep(0.1)
    assert run.status == gpunb.read(run.path).status == "finished"
    assert any("stopped answering" in note for note in run.notes)
    wait_until(lambda: is_gone(stuck))


def test_setting_the_clock_back_does_not_move_a_runs_time(simulated, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nopen('patched', 'w').close()\ntrue = time.time\n"
        "time.time = lambda: true() - 3600 * os.path.exists('set-back')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with gpunb.record(interval=0.02) as run:
        assert Path("patched").exists()
        Path("set-back").touch()
        wait_for_samples(run, 5)
    assert run.host.timestamp.diff().dt.total_seconds()[1:].between(0.001, 60).all()


def test_a_warm_sampler_keeps_no_file_of_an_earlier_run(simulated):
    sampler = sampler_of(gpunb.start().stop())
    for _ in range(5):
        gpunb.start().stop()
    wait_until(lambda: [Path(file.path).name for file in sampler.open_files()] == ["events"])


def test_an_idle_sampler_leaves_nothing_behind(simulated, monkeypatch):
    def held():
        return threading.active_count(), psutil.Process().num_fds(), len(psutil.Process().children())

    monkeypatch.setattr(client, "IDLE_SECONDS", 0.5)
    before = held()
    gpunb.start().stop()
    channel = Path(os.environ["GPUNB_CHANNEL"].split(os.pathsep)[-1])
    wait_until(
        lambda: all(now <= then for now, then in zip(held(), before, strict=True)) and not channel.exists()
    )
    assert gpunb.start().stop().status == "finished"


@pytest.mark.parametrize("moment", ["start", "stop"])
def test_an_interrupt_while_a_run_starts_or_stops_leaves_a_closed_log(driver, moment):
    def interrupt_once_it_waits():
        time.sleep(0.5)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    sampler = sampler_of(gpunb.start().stop())
    run = gpunb.start() if moment == "stop" else None
    driver.set(0, hangs=1)
    threading.Thread(target=interrupt_once_it_waits).start()
    with pytest.raises(KeyboardInterrupt):
        run.stop() if run else gpunb.start()
    driver.set(0, hangs=0)

    wait_until(lambda: set(gpunb.runs().status) == {"finished"})
    assert gpunb.start().stop().status == "finished"
    client.shut_down()
    assert (is_gone(sampler), set(gpunb.runs().status)) == (True, {"finished"})


def test_two_processes_share_the_store(simulated):
    code = "import gpunb\nfor _ in range(15): gpunb.start('{}').stop()"
    with python(code.format("один")) as one, python(code.format("two words")) as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert gpunb.runs().groupby(["name", "status"]).size().to_dict() == {
        ("two words", "finished"): 15,
        ("один", "finished"): 15,
    }


def test_workers_from_an_earlier_samplers_time_still_reach_the_run(simulated):
    sampler = sampler_of(gpunb.start().stop())
    with python("import gpunb; input(); gpunb.mark('late')", stdin=-1) as worker:
        sampler.terminate()
        wait_until(lambda: not client._samplers[-1].is_alive)
        with gpunb.record() as run:
            worker.communicate("\n")
    assert run.marks.name.tolist() == ["late"]
