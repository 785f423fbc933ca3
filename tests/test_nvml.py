"""Source nvml: the real pynvml over the stand-in library."""

import os

import pytest
from standins import nvml
from standins.nvml import MIB, NOT_SUPPORTED
from support import wait_for_samples, wait_until

import gpunb
from gpunb.measurements import GPU_NAMES


def recorded(**options):
    return gpunb.start(**options).stop()


def last_row(run, gpu=0):
    return run.df[run.df.gpu == gpu].iloc[-1]


def test_every_measurement_arrives_in_its_unit(driver):
    with gpunb.record(interval=0.05) as run:
        driver.set(0, energy=9_012_500)
        wait_until(lambda: last_row(run)[list(GPU_NAMES)].notna().all())

    row = last_row(run)
    assert list(run.df.columns) == ["timestamp", "elapsed", "worker", "gpu", *GPU_NAMES, "alloc", "reserved"]
    assert row[["nvlrx", "nvltx"]].tolist() == pytest.approx([1024, 2048], rel=0.1)
    assert row[list(GPU_NAMES)].drop(["nvlrx", "nvltx"]).to_dict() == {
        "sm": 90,
        "mem": 31,
        "fb": 1000,
        "fb_total": 40960,
        "fb_pct": 2.4,
        "pwr": 212.34,
        "pwr_limit": 400,
        "energy": 12.5,
        "temp": 61,
        "mtemp": 72,
        "pclk": 1410,
        "mclk": 1215,
        "throttle": 4,
        "fan": 45,
        "enc": 3,
        "dec": 4,
        "jpg": 5,
        "ofa": 6,
        "rxpci": 250,
        "txpci": 125,
        "smutil": 22,
        "smocc": 23,
        "mmaact": 25,
        "dram": 30,
    }
    assert run.devices.iloc[1].tolist()[1:8] == [
        1,
        nvml.uuid(1),
        1,
        "Stand-in X1",
        "NVIDIA",
        "555.12.34",
        40960,
    ]
    assert run.notes == []


def test_newer_cards_give_power_and_nvlink_through_other_fields(driver):
    driver.set(0, power=NOT_SUPPORTED, instant_power=150_500, nvlink=NOT_SUPPORTED, nvlink5=3_000_000_000)
    with gpunb.record(interval=0.05) as run:
        wait_until(lambda: run.df[run.df.gpu == 0].nvlrx.count())
    assert last_row(run)[["pwr", "nvlrx", "nvltx"]].tolist() == pytest.approx([150.5, 3000, 6000], rel=0.1)


def test_a_slice_gets_the_profile_of_its_own_instance(driver):
    driver.set(0, slices=2)
    assert gpunb.snapshot().smutil.tolist() == [22, 22, 42]


def test_a_reading_fails_alone_with_one_note(driver):
    for gpu in (0, 1):
        driver.set(gpu, fan=NOT_SUPPORTED)
    driver.set(1, power=-999)
    with gpunb.record(interval=0.02) as run:
        wait_for_samples(run, 5)

    assert run.df.fan.isna().all()
    assert run.df.groupby("gpu").pwr.count().astype(bool).tolist() == [True, False]
    assert run.df.sm.notna().all()
    assert [note.partition(":")[0] for note in run.notes] == [
        "Could not read fan on GPU 0, 1",
        "Could not read pwr on GPU 1",
    ]


def test_a_lost_gpu_does_not_stop_the_others(driver, capsys):
    with gpunb.record(interval=0.02) as run:
        driver.set(1, lost=1)
        wait_for_samples(run, 3)

    assert last_row(run, 0).sm == 90
    assert last_row(run, 1)[list(GPU_NAMES)].isna().all()
    assert capsys.readouterr().err.count("GPU 1 is lost") == 1


def test_a_gpu_without_a_handle_keeps_its_place(driver):
    driver.set(0, handle=nvml.GPU_IS_LOST)
    run = recorded()
    assert run.df.groupby("gpu").sm.max().fillna(-1).to_dict() == {0: -1, 1: 80}


def test_slow_readings_run_once_a_second(driver):
    with gpunb.record(interval=0.01) as run:
        wait_for_samples(run, 100)
    assert 2 <= driver.get(0, "pcie_calls") <= 2 * (run.df.elapsed.max() + 2)


def test_a_reset_of_the_energy_counter_loses_nothing(driver):
    with gpunb.record(interval=0.02) as run:
        for millijoules in (9_005_000, 0, 2_000):
            driver.set(0, energy=millijoules)
            wait_for_samples(run)
    assert last_row(run).energy == 7


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        ("2,0", [0, 2]),
        (" 1 ", [1]),
        ("1,7,2", [1]),
        ("", []),
        ("-1", []),
        ("1,1", []),
        (nvml.uuid(2), [2]),
        (f"{nvml.uuid(1)[:8]},{nvml.uuid(2)}", [1, 2]),
        (f"0,{nvml.uuid(2)}", [0]),
        ("GPU-a0", []),
    ],
)
def test_the_default_is_what_cuda_would_see(driver, monkeypatch, visible, gpus):
    driver.set(0, count=3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    run = recorded()

    assert run.devices.gpu.tolist() == gpus
    assert any("leaves this process none" in note for note in run.notes) == (not gpus)
    assert recorded(gpus="all").devices.gpu.tolist() == [0, 1, 2]


def test_it_says_where_cudas_order_may_differ(driver, monkeypatch):
    driver.set(1, model=2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CUDA_DEVICE_ORDER" in recorded().notes[0]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert recorded().notes == []


def test_a_gpu_that_is_not_there_lists_those_that_are(driver):
    with pytest.raises(gpunb.DeviceError, match=r"no GPU '5'\. Choose from: 0, 1, all"):
        gpunb.start(gpus=[5])


def test_mig_slices_have_their_own_memory_and_share_the_cards_power(driver, monkeypatch):
    driver.set(0, slices=2, used=nvml.NO_PERMISSION)
    rows = [nvml.slice_row(0, slot) for slot in (0, 1)]
    for row in rows:
        driver.set(row, sm=NOT_SUPPORTED, used=row * MIB)
    run = recorded()

    latest = run.df.groupby("gpu").last()
    assert run.devices.uuid.tolist() == [nvml.uuid(rows[0]), nvml.uuid(1), nvml.uuid(rows[1])]
    assert run.devices.vendor_index.tolist() == [0, 1, 0]
    assert latest.fb.tolist() == [16, 2000, 17]
    assert latest.sm.isna().tolist() == [True, False, True]
    assert latest.pwr.isna().tolist() == [False, False, True]

    assert recorded(gpus=2).df[["gpu", "fb", "pwr"]].iloc[0].tolist() == [2, 17, 212.34]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", nvml.uuid(rows[1]))
    assert recorded().df.fb.unique().tolist() == [17]


def test_wsl_and_unified_memory_lose_only_what_they_lack(driver):
    driver.set(0, model=255, used=NOT_SUPPORTED, processes=1, pid0=os.getpid(), process_bytes=-1)
    run = recorded(gpus=0)

    assert run.devices[["name", "fb_total"]].isna().all(axis=None)
    assert (run.df.fb.count(), last_row(run).sm) == (0, 90)
    assert (run.processes.pid[0], run.processes.fb.count()) == (os.getpid(), 0)


@pytest.mark.parametrize(("flag", "fb"), [("-DOLD_DRIVER", 1512), ("-DEARLY_535", 1000)])
def test_older_drivers_give_the_right_pids(driver, tmp_path, monkeypatch, flag, fb):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml.build(tmp_path / "older", flag)))
    driver.set(0, processes=2, pid0=os.getpid(), pid1=os.getppid())
    run = recorded()

    assert run.processes.pid.unique().tolist() == [os.getpid(), os.getppid()]
    assert last_row(run)[["fb", "temp", "throttle"]].tolist() == [fb, 61, 4]
    assert any("reserve" in note for note in run.notes) == (fb != 1000)


def test_on_a_shared_server_the_neighbours_are_muted(driver):
    driver.set(0, processes=1, pid0=os.getppid())
    driver.set(1, processes=1, pid0=os.getpid())
    run = recorded()

    assert run.devices.used.tolist() == [False, True]
    assert run.processes[["gpu", "fb", "sm", "mine"]].head(2).to_numpy().tolist() == [
        [0, 700, 33, False],
        [1, 700, 33, True],
    ]
    assert [(line.name, line.glyph.line_alpha) for line in run.plot().renderers] == [
        ("GPU 1", 1),
        ("GPU 0", 0.5),
    ]
    assert run.summary(by="worker").sm_mean.tolist() == [80]


def test_pids_from_outside_a_container_leave_ownership_unknown(driver):
    driver.set(0, processes=1, pid0=2**22 + 5)
    run = recorded(gpus=0)
    assert run.devices.used.isna().all()
    assert run.processes.mine.isna().all()


def test_without_a_gpu_auto_records_the_host_and_a_named_source_refuses(no_gpu, driver, capsys):
    driver.set(0, init=nvml.VERSION_MISMATCH)
    run = recorded()

    (line,) = capsys.readouterr().err.splitlines()
    assert "different versions" in line
    assert (len(run.df), len(run.host), run.status) == (0, 2, "finished")
    with pytest.raises(gpunb.DeviceError, match="different versions"):
        gpunb.start(source="nvml")


def test_many_gpus_take_turns_on_the_bus_and_all_keep_their_figures(driver):
    driver.set(0, count=8)
    with gpunb.record(interval=0.1) as run:
        wait_until(lambda: run.df.elapsed.max() > 4.5)

    assert set(run.df[run.df.elapsed > 3].rxpci) == {250}
    assert max(driver.get(gpu, "pcie_calls") for gpu in range(8)) <= run.df.elapsed.max() + 4
    assert gpunb.snapshot().rxpci.tolist() == [250] * 8
