"""A directory is a run: ranks, attempts, and many workers in one view."""

import os
import shutil
from pathlib import Path

import pytest
from lab import chromium
from logs import DMON
from made_runs import START, T, made_text
from standins import nvml
from support import ROOT, is_gone, python, sampler_of, wait_until

import gpunb
from gpunb.recording import client
from gpunb.recording.clock import steady
from gpunb.recording.request import make_request
from gpunb.views.chart import Chart
from gpunb.views.messages import Messenger, spec_of

RANK = """
    import sys, gpunb
    with gpunb.record(path="job/", interval=0.02), gpunb.span("train"):
        print("started")
        sys.stdin.readline()
"""


def write(name, *gpus, **options):
    Path("job").mkdir(exist_ok=True)
    Path(f"job/{name}.gpulog").write_text(
        made_text(*gpus, **{"times": T[:20], "has_siblings": True, "id": name} | options)
    )


def start_ranks(monkeypatch, count, prelude="", **each):
    ranks = []
    for rank in range(count):
        with monkeypatch.context() as patch:
            for key, value in {"RANK": "{}", **each}.items():
                patch.setenv(key, value.format(rank))
            ranks.append(python(prelude + RANK, stdin=-1))
        assert ranks[-1].stdout.readline() == "started\n"
    return ranks


def test_ranks_share_out_the_gpus_and_one_takes_over_from_another(driver, monkeypatch):
    ranks = start_ranks(monkeypatch, 3)
    run = gpunb.read("job")
    wait_until(lambda: len(run.host) > 20)
    ranks[0].communicate("\n")
    handed_over = len(run.df)
    wait_until(lambda: len(run.df) > handed_over + 20)
    for rank in ranks[1:]:
        rank.communicate("\n")

    written = sum(len(gpunb.read(path).df) for path in Path("job").iterdir())
    assert (run.status, len(run.devices), written) == ("finished", 2, len(run.df))
    assert driver.get(0, "sm_calls") < len(run.df) / 2 + 15
    assert run.df.groupby("gpu").elapsed.diff().min() > 0
    assert run.spans["rank"].tolist() == [0, 1, 2]
    assert gpunb.last().path == run.path
    assert gpunb.runs(".")[["workers", "gpus", "status"]].to_numpy().tolist() == [[1, 2, "finished"]]


def test_each_rank_may_see_only_its_own_gpu(driver, monkeypatch):
    for rank in start_ranks(monkeypatch, 2, CUDA_VISIBLE_DEVICES="{}"):
        rank.communicate("\n")
    assert gpunb.read("job").df.groupby("gpu").sm.max().tolist() == [90, 80]


def test_the_energy_goes_on_from_where_the_last_rank_left_it(driver, monkeypatch):
    (first,) = start_ranks(monkeypatch, 1)
    run = gpunb.read("job")
    driver.set(0, energy=9_100_000)
    (second,) = start_ranks(monkeypatch, 1, RANK="1")
    first.communicate("\n")
    handed_over = len(run.df)
    driver.set(0, energy=9_130_000)
    wait_until(lambda: len(run.df) > handed_over + 4)
    second.communicate("\n")

    assert run.df[run.df.gpu == 0].energy.unique().tolist() == [0, 100, 130]
    assert run.energy().joules[0] == 130


def test_ranks_on_slices_of_one_card_count_its_power_once(driver, monkeypatch):
    driver.set(0, slices=2)
    ranks = [
        start_ranks(monkeypatch, 1, RANK=str(slot), CUDA_VISIBLE_DEVICES=nvml.uuid(nvml.slice_row(0, slot)))[
            0
        ]
        for slot in (0, 1)
    ]
    run = gpunb.read("job")
    driver.set(0, energy=9_100_000)
    wait_until(lambda: run.df.energy.max() == 100 and run.df.gpu.value_counts().min() > 5)
    assert run.df.groupby("gpu").pwr.count().astype(bool).tolist() == [True, False]

    ranks[0].communicate("\n")
    wait_until(lambda: run.df[run.df.gpu == 1].pwr.count())
    driver.set(0, energy=9_130_000)
    ranks[1].communicate("\n")
    assert run.energy().joules.tolist() == [100, 30]
    assert 0 < run.summary(by="worker").pwr_mean[0] < 1.2 * 212.34


def test_a_killed_jobs_claims_charge_no_energy_to_the_next(driver, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    (killed,) = start_ranks(monkeypatch, 1)
    (sampler := sampler_of(gpunb.read(next(Path("job").iterdir())))).kill()
    killed.kill()
    killed.communicate()
    wait_until(lambda: is_gone(sampler))
    driver.set(0, energy=59_000_000)
    (requeued,) = start_ranks(monkeypatch, 1)
    driver.set(0, energy=59_030_000)
    requeued.communicate("\n")
    assert gpunb.read("job").energy().joules[0] == 30


def test_ranks_whose_directory_is_deleted_stay_one_run(driver, monkeypatch):
    ranks = start_ranks(monkeypatch, 2)
    shutil.rmtree("job")
    for rank in ranks:
        rank.communicate("\n")
    assert (gpunb.last().spans["rank"].tolist(), len(gpunb.runs())) == ([0, 1], 1)


def test_tasks_that_each_call_their_gpu_0_are_told_apart_by_uuid():
    for rank in (1, 0):
        write(f"r{rank}", {"sm": 0 if rank else 100, "pwr": 100}, rank=rank)
    Path("job/r1.gpulog").write_text(Path("job/r1.gpulog").read_text().replace("GPU-node-0", "GPU-other"))
    run = gpunb.read("job")
    assert run.devices[["gpu", "uuid"]].to_numpy().tolist() == [[0, "GPU-node-0"], [1, "GPU-other"]]
    assert run.df.groupby("gpu").sm.min().gt(50).tolist() == [True, False]


def test_ranks_that_could_not_share_out_their_gpus_still_count_each_once():
    for rank in range(3):
        write(f"r{rank}", {"pwr": 100}, {"pwr": 100}, rank=rank, start=START + 100 * rank)
    run = gpunb.read("job")
    assert len(run.df) == len(run.host) * 2 <= 2 * 22
    assert run.energy().joules.sum() == pytest.approx(2 * 100 * 19, rel=0.08)


def test_a_requeued_job_continues_and_any_other_launch_is_a_new_attempt():
    write("first", {}, attempt="job 7", end={"status": "died"})
    write("requeued", {}, attempt="job 7", start=START + 500_000)
    run = gpunb.read("job")
    assert (len(run.df), run.df.elapsed.max(), run.status) == (40, 519, "finished")

    write("other", {}, {}, attempt="job 8", start=START + 900_000)
    assert gpunb.read("job").notes == ["Left out 1 earlier attempt in this directory, such as first.gpulog."]
    assert (len(gpunb.read("job").devices), len(run.devices), len(gpunb.runs("job"))) == (2, 1, 2)


def test_a_directory_is_a_new_attempt_each_time_without_a_scheduler(simulated, monkeypatch):
    first, second = (gpunb.start(path="job", gpus=gpu).stop() for gpu in (0, 1))
    assert [run.devices.gpu.tolist() for run in (first, second, gpunb.read("job"))] == [[0], [1], [1]]

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    for _ in range(2):
        gpunb.start(path="job").stop()
    assert len(gpunb.read("job").host) == 4


def test_workers_of_any_format_merge_and_one_that_died_is_named():
    write("a", {}, worker="a")
    write("b", {}, worker="b", times=T[:12], end=None)
    os.utime("job/b.gpulog", (0, 0))  # From another machine, only its silence tells.
    Path("job/c.log").write_text(DMON)
    run = gpunb.read("job")

    assert run.workers == ["a", "b", "c"]
    assert "b: Worker b died; its samples end at 11.0 s." in run.notes
    assert "The process on b was killed" in run.diagnose()[0].evidence
    assert run.select(worker="c", gpu=1).df.fb.tolist() == [480, 480, 481]
    with pytest.raises(ValueError, match="Choose from: 'a', 'b', 'c'"):
        run.select(worker="d")


def test_a_log_can_be_written_in_another_machines_time(simulated):
    request = make_request()
    request.anchor = (steady(), START)
    ticket = client.begin(request)
    ticket.stop("finished")
    assert 0 <= gpunb.read(ticket.path).df.timestamp[0].timestamp() - START / 1000 < 30


def test_512_gpus_are_a_heatmap_with_a_worker_selector_in_under_2_mb():
    for worker in range(64):
        write(
            f"n{worker}",
            *[{"pclk": 700, "temp": 88} if (worker, gpu) == (41, 5) else {} for gpu in range(8)],
            worker=f"n{worker}",
            seed=worker,
        )
    run = gpunb.read("job")
    chart = Chart.of(run._contents)
    message, points = Messenger().next_message(chart, spec_of(chart, []), is_whole=True)
    (finding,) = run.diagnose()

    assert len(str(message)) + len(points) < 1_500_000
    assert (finding.kind, finding.gpus) == ("straggler", [("n41", 5)])
    assert "n41 GPU 5" in finding.evidence
    with chromium() as browser:
        page = browser.new_page(offline=True, viewport={"width": 1100, "height": 1400})
        page.goto(run.report("a.html").as_uri())
        page.get_by_label("Measurement", exact=True).first.select_option("pclk")
        cells = "root => Array.from(root.panels[0].crowd.image.data_source.data.image[0] ?? [])"
        means = wait_until(
            lambda: (found := page.locator(".gpunb-chart").evaluate(cells)) and max(found) > 1000 and found
        )
        width = len(means) // 512
        assert {511 - place // width for place, mean in enumerate(means) if mean < 1000} == {41 * 8 + 5}

        page.get_by_label("Worker").select_option("n41")
        wait_until(lambda: page.locator(".gpunb-legend").first.locator("button").count() == 8)


def test_a_notebook_inside_a_job_keeps_its_runs_apart(simulated, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    runs = [gpunb.start(name, path="exp/").stop() for name in ("bs32", "bs64")]
    assert [len(run.host) for run in (*runs, gpunb.read("exp"))] == [2, 2, 2]
    assert gpunb.last("bs64").name == "bs64"


def test_each_ranks_allocator_reaches_the_rank_that_samples(driver, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "tests")]))
    prelude = """
    import os, sys
    from standins import frameworks, nvml
    own = frameworks.Allocator()
    own.hold(500)
    sys.modules.update(frameworks.torch(own, nvml.uuid(int(os.environ["RANK"]))[4:]))"""
    ranks = start_ranks(monkeypatch, 2, prelude)
    run = gpunb.read("job")
    wait_until(lambda: run.df.groupby("gpu").alloc.max().tolist() == [500, 500])
    for rank in ranks:
        rank.communicate("\n")
