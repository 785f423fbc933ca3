"""The frameworks' allocators in a run, and the devices right now."""

import os
import subprocess
import sys

import psutil
import pytest
from standins import frameworks, nvml
from support import wait_for_samples, wait_until

import gpunb
from gpunb.inside import allocators


@pytest.fixture
def framework(monkeypatch):
    def install(name, **options):
        own = frameworks.Allocator()
        for key, module in getattr(frameworks, name)(own, **options).items():
            monkeypatch.setitem(sys.modules, key, module)
        monkeypatch.setattr(allocators, "devices_with_a_context", lambda: [0] * own.is_started)
        return own

    return install


@pytest.mark.parametrize("name", ["torch", "paddle", "jax", "cupy", "tensorflow"])
def test_an_allocator_is_read_only_once_it_is_initialised(driver, framework, monkeypatch, caplog, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    caplog.set_level("DEBUG", "gpunb")
    own = framework(name)
    own.is_started = False
    own.hold(300)
    with gpunb.record(interval=0.02) as run:
        with gpunb.span("early", sync=True):
            wait_for_samples(run)
        assert (run.df.alloc.count(), own.waits) == (0, 0)
        own.is_started = True
        wait_until(lambda: run.df.alloc.max() == 300)
        with gpunb.span("late", sync=True):
            pass
    assert (run.df.gpu.unique().tolist(), own.waits) == ([1], 2)
    assert "Could not read" not in caplog.text


def test_the_frameworks_uuid_beats_its_number(driver, framework):
    framework("torch", uuid=nvml.uuid(1).removeprefix("GPU-")).hold(300)
    assert gpunb.start().stop().df.groupby("gpu").reserved.max().fillna(0).tolist() == [0, 300]


def test_a_peak_between_samples_is_the_allocators_and_one_that_did_not_rise_is_sampled(driver, framework):
    own = framework("torch")
    own.hold(100)
    with gpunb.record(interval=0.02, gpus=0) as run:
        with gpunb.span("spike"):
            own.peak = 900 * nvml.MIB
        with gpunb.span("calm"):
            own.hold(200)
            wait_until(lambda: run.df.alloc.max() == 200)

    spans = run.summary(by="span")[["span", "alloc_peak", "alloc_peak_method"]]
    assert spans.to_numpy().tolist() == [["spike", 900, "allocator"], ["calm", 200, "sampled"]]
    for same in (run, gpunb.read(run.save("copy.gpulog"))):
        assert same.summary()[["alloc_peak", "alloc_peak_method"]].to_numpy().tolist() == [[900, "allocator"]]


def test_an_out_of_memory_error_gets_the_picture_at_that_moment(driver, framework):
    framework("torch").hold(28_000)
    with pytest.raises(RuntimeError), gpunb.record(gpus=0) as run:
        driver.set(
            0,
            used=40_900 * nvml.MIB,
            processes=2,
            pid0=os.getpid(),
            pid1=os.getppid(),
            process_bytes=12 << 30,
        )
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    (finding,) = gpunb.read(run.path).diagnose()
    assert finding.kind == "memory-pressure"
    assert "39.9 GiB of 40 GiB; the framework had 27.3 GiB in use" in finding.evidence
    assert "another process (12 GiB)" in finding.evidence


def test_devices_and_a_snapshot(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    driver.set(0, slices=2)
    devices, snapshot = gpunb.devices(), gpunb.snapshot()

    assert devices[["gpu", "mig_slices", "usable", "display"]].to_numpy().tolist() == [
        [0, 2, False, True],
        [1, 0, True, False],
        [2, 2, False, True],
    ]
    assert devices.serial[1] == "1650000000001"
    assert list(snapshot.columns) == [*gpunb.start().stop().df.columns, "fb_free"]
    assert snapshot.iloc[0][["gpu", "sm", "rxpci", "smutil", "fb_free"]].tolist() == [
        1,
        80,
        250,
        22,
        40960 - 2000 - 512,
    ]
    assert not any("libnvidia-ml" in region.path for region in psutil.Process().memory_maps())


def test_processes_say_whose_they_are(driver):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        driver.set(0, processes=2, pid0=os.getpid(), pid1=child.pid)
        driver.set(1, processes=2, pid0=os.getppid(), pid1=2**22 + 5)
        found = gpunb.processes()
        child.kill()
    assert found.owner.tolist() == ["this process", "child", "other", "unknown"]
    assert (found.user[0], found.fb[0], found.sm[0]) == (psutil.Process().username(), 700, 33)


def test_the_memory_report_sets_the_device_beside_the_allocator(driver, framework):
    own = framework("torch")
    own.hold(600)
    own.hold(0)
    driver.set(0, processes=1, pid0=os.getpid())
    report = gpunb.memory_report().drop_duplicates("source").set_index("source")

    assert report.loc[["device", "this process tree"], "used"].tolist() == [1000, 700]
    assert report.loc["torch", ["allocated", "reserved", "allocated_peak"]].tolist() == [0, 600, 600]
    assert report.allocated["torch pinned"] == 64
    assert 0 < report.used["host, this process"] < report.limit["host, this process"]
    assert "swap" in report.index


def test_without_a_gpu_the_frames_are_empty_and_one_line_says_why(no_gpu, capsys):
    assert [len(frame()) for frame in (gpunb.devices, gpunb.snapshot, gpunb.processes)] == [0, 0, 0]
    assert capsys.readouterr().err.count("driver is not loaded") == 3


class ResourceExhaustedError(Exception):
    """Like TensorFlow's, it keeps its message out of `args`."""

    def __str__(self):
        return "Graph execution error:\n" + "  File x\n" * 900 + "OOM when allocating tensor on /device:GPU:0"


class Unspeakable(Exception):
    def __str__(self):
        raise ValueError


def chained(link):
    error = ValueError("The trial failed.")
    setattr(error, link, RuntimeError("CUDA out of memory."))
    return error


@pytest.mark.parametrize(
    ("error", "is_full"),
    [
        (ResourceExhaustedError(), True),
        (MemoryError("C++ Traceback\n" + "0 paddle::Alloc\n" * 900 + "Out of memory error on GPU 0."), True),
        (chained("__cause__"), True),
        (chained("__context__"), False),
        (MemoryError("out of memory"), False),
        (Unspeakable(), False),
    ],
    ids=["tensorflow", "paddle", "raised from", "handled", "host", "no text"],
)
def test_a_full_gpu_is_known_by_each_frameworks_error(simulated, error, is_full):
    with pytest.raises(type(error)), gpunb.record() as run:
        raise error
    assert [finding.kind for finding in run.diagnose()] == ["memory-pressure"] * is_full
