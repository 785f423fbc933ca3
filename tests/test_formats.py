"""Each tool's log gives the values that it holds."""

import pandas as pd
import pytest
from logs import DMON, PADDLE, PMON, QUERY, SNAPSHOTS, TEGRASTATS, read, read_damaged, values

import gpunb


def test_dmon_with_dates():
    run = read(DMON)
    assert list(run.df.columns) == [
        "timestamp",
        "elapsed",
        "worker",
        "gpu",
        "pwr",
        "temp",
        "mtemp",
        "sm",
        "mem",
        "pclk",
        "fb",
    ]
    assert values(run.df.sm) == [91, 7, 92, None, 100, 9]
    assert run.df.elapsed.tolist() == [0, 0, 1, 1, 2, 2]
    assert run.df.timestamp.iloc[-1] == pd.Timestamp("2025-03-15")
    assert (run.status, run.notes, run.host.empty) == ("unknown", [], True)
    assert run.summary().loc[0, ["seconds", "samples", "sm_mean", "fb_max", "joules"]].tolist() == [
        2,
        3,
        93.75,
        12400,
        505,
    ]


def test_dmon_in_csv_form_with_gpm_columns():
    run = read(
        "#Time, gpu, sm, smutil, nvlrx, fp32\n#HH:MM:SS, Idx, %, GPM:%, GPM:MiB/s, GPM:%\n"
        " 10:00:00, 0, 90, -, 1000, 4\n"
    )
    assert values(run.df.iloc[0, 4:]) == [90, None, 1048.576, 4]


def test_dmon_columns_may_change_in_the_middle():
    run = read("# gpu  temp   sm\n# Idx     C    %\n    0    50   10\n# gpu    fb gtemp\n    0   900    51\n")
    assert run.df[["temp", "sm", "fb"]].apply(values).fillna(-1).to_numpy().tolist() == [
        [50, 10, -1],
        [51, -1, 900],
    ]


def test_a_ctrl_c_inside_a_row_is_no_damage():
    assert read(DMON.replace("   1740  ", " ^C  1740  ")).df.equals(read(DMON).df)


def test_query_csv_with_units_and_placeholders():
    run = read(QUERY)
    assert values(run.df.pwr) == [251.25, None, 255.5, None, 249.75, None]
    assert run.df.elapsed.tolist() == [0, 0, 1, 1, 2, 2]
    assert run.df.timestamp[1] == pd.Timestamp("2025-03-14 10:00:00.104")
    assert run.devices.name.tolist() == ["Example 9000"] * 2


def test_query_fields_stand_in_for_each_other_and_others_keep_their_names():
    run = read(
        "index, power.draw.average [W], power.draw.instant [W], clocks.current.graphics [MHz], pstate, "
        "clocks_throttle_reasons.sw_power_cap, clocks_throttle_reasons.hw_slowdown, "
        "memory.free [MiB], serial, mig.mode.current\n"
        "0, 70.50, [N/A], 1200, P2, Active, Active, 500, 1234, Enabled\n"
    )
    row = run.df.iloc[0]
    assert row[["pwr", "pclk", "pstate", "throttle", "memory.free"]].tolist() == [70.5, 1200, 2, 0xC, 500]
    assert {"serial", "mig.mode.current"}.isdisjoint(row.index)
    assert read("index, clocks_event_reasons.active\n0, 0x0000000000000024\n").df.throttle[0] == 0x24


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [("uuid", "GPU-bb-1", "GPU-aa-2"), ("pci.bus_id", "00000000:1A:00.0", "00000000:3B:00.0")],
)
def test_gpus_are_told_apart_by_identity(field, first, second):
    run = read(f"{field}, utilization.gpu [%]\n{first}, 1 %\n{second}, 2 %\n{second}, 3 %\n{first}, 4 %\n")
    assert run.df.groupby("gpu").sm.agg(list).to_dict() == {0: [1, 4], 1: [2, 3]}


@pytest.mark.parametrize(
    ("count", "period_ms", "step_ms"), [(4, 1000, 3), (4, 100, 4), (8, 1000, 24), (1, 1000, 0), (1, 20, 0)]
)
def test_gpus_are_told_apart_by_the_rhythm_of_their_times(count, period_ms, step_ms):
    start = pd.Timestamp("2025-03-14")
    rows = [
        f"{start + pd.Timedelta(milliseconds=sample * period_ms + gpu * step_ms):%Y/%m/%d %H:%M:%S.%f}"[:-3]
        + f", {gpu} %\n"
        for sample in range(300)
        for gpu in range(count)
    ]
    frame = read("timestamp, utilization.gpu [%]\n" + "".join(rows)).df
    assert frame.gpu.tolist() == frame.sm.tolist() == list(range(count)) * 300


def test_a_damaged_row_does_not_shift_the_gpus_after_it():
    rows = [
        f"2025/03/14 10:00:0{second}.00{gpu}, {gpu} %, 5 MiB\n" for second in range(5) for gpu in range(3)
    ]
    rows[4], rows[8] = rows[4][:27] + "\n", rows[8][:27] + "\n"
    frame = read_damaged("timestamp, utilization.gpu [%], memory.used [MiB]\n" + "".join(rows)).df
    assert (len(frame), frame.gpu.tolist()) == (13, frame.sm.tolist())


def test_gpus_are_told_apart_by_their_memory_or_the_user_is_asked():
    header = "utilization.gpu [%], memory.used [MiB]\n"
    assert read(header + "90 %, 9000 MiB\n80 %, 400 MiB\n" * 5).df.gpu.tolist() == [0, 1] * 5
    alike = header + "90 %, 9000 MiB\n80 %, 9000 MiB\n" * 5
    with pytest.raises(UserWarning, match="gpu_count="):
        read(alike)
    assert read(alike, gpu_count=2).df.gpu.tolist() == [0, 1] * 5


def test_a_query_without_a_header_needs_its_columns():
    rows = QUERY.partition("\n")[2]
    with pytest.raises(gpunb.LogError, match=r"without nvidia-smi's header.*columns="):
        read(rows)
    with pytest.raises(gpunb.LogError, match="no line fits the 2 columns"):
        read(rows, columns=["index", "utilization.gpu"])
    fields = "timestamp,index,name,utilization.gpu,power.draw,temperature.gpu,memory.used"
    for columns in (fields, fields.split(","), f"nvidia-smi --query-gpu={fields} --format=csv,noheader"):
        assert read(rows, columns=columns).df.equals(read(QUERY).df)
    assert read("when,gpu,model,util,watts,heat,mem\n" + rows, columns=fields).df.equals(read(QUERY).df)


def test_pmon_and_compute_apps_fill_the_processes():
    processes = read(PMON).processes
    assert processes[["gpu", "pid", "name", "fb"]].to_numpy().tolist() == [
        [0, 4100, "train model", 2100],
        [0, 4200, "Xorg", 15],
    ]
    assert (values(processes.sm), processes.timestamp[1].second) == ([88, None], 1)

    run = read(
        "gpu_uuid, pid, process_name, used_gpu_memory [MiB]\n"
        "GPU-aa-1, 4100, /bin/a,b, 2100 MiB\nGPU-bb-2, 7, c, [N/A]\n"
    )
    assert run.processes[["gpu", "pid", "name"]].to_numpy().tolist() == [[0, 4100, "/bin/a,b"], [1, 7, "c"]]
    assert (run.df.empty, run.devices.uuid.tolist()) == (True, ["GPU-aa-1", "GPU-bb-2"])


def test_paddle_gives_inventory_processes_and_samples():
    run = read(PADDLE)
    assert run.df[["gpu", "sm", "fb_pct"]].to_numpy().tolist() == [[2, 55, 25], [3, 66, 50]]
    assert run.devices[["driver", "fb_total"]].to_numpy().tolist() == [["551.10", 16000]] * 2
    assert run.processes[["gpu", "pid", "fb"]].to_numpy().tolist() == [[3, 4100, 2100]]


@pytest.mark.parametrize("tool", SNAPSHOTS)
def test_a_snapshot_alone_and_appended_by_a_shell_loop(tool):
    text, first = SNAPSHOTS[tool]
    assert read(text).df.iloc[0][list(first)].to_dict() == first
    assert read(text * 3).df.elapsed.tolist() == [0, 0, 1, 1, 2, 2]

    frame = read("".join(f"Fri Mar 14 10:00:{second} CST 2025\n{text}" for second in (10, 15, 20))).df
    assert frame[["elapsed", "gpu", "sm"]].to_numpy().tolist() == [
        [t, g, sm] for t in (0, 5, 10) for g, sm in enumerate((71, 12))
    ]
    assert frame.timestamp[0] == pd.Timestamp("2025-03-14 10:00:10")


def test_vendors_are_named_and_a_shared_board_counts_its_power_once():
    assert read(SNAPSHOTS["hy-smi table"][0]).devices.vendor[0] == "Hygon"
    assert values(read(SNAPSHOTS["xpu-smi -m"][0]).df.pwr) == [41.5, None]
    assert read(SNAPSHOTS["npu-smi info"][0]).processes[["gpu", "pid"]].to_numpy().tolist() == [[1, 4100]]


def test_tegrastats():
    frame = read(TEGRASTATS).df
    assert frame.iloc[0][["sm", "pclk", "mem", "fb_pct", "temp", "pwr"]].tolist() == [
        71,
        612,
        9,
        25,
        41.25,
        2.5,
    ]
    assert (frame.timestamp[0], values(frame.temp)[1]) == (pd.Timestamp("2025-03-04 10:00"), None)


def test_two_tools_in_one_file():
    inventory = "index, name, memory.total [MiB]\n0, Example 9000, 16000 MiB\n"
    run = read(inventory + DMON + PMON)
    assert (len(run.df), len(run.processes), run.devices.name[0]) == (6, 2, "Example 9000")

    run = read_damaged("index, memory.used [MiB]\n0, 5 MiB\n" + DMON)
    assert run.df.equals(read(DMON).df)
    assert "Left out 1 row of nvidia-smi --query" in run.notes[0]


def test_a_gpulog_keeps_unknown_columns_and_skips_unknown_records():
    text = (
        '#gpunb 1\n#run {"id":"a","worker":"w","start":1741946400000,"novel":[1]}\n#novel {"x":1}\n'
        "#Date     Time         gpu  sm volts\n#YYYYMMDD HH:MM:SS.UTC Idx   %     V\n"
        ' 20250314 10:00:00.250   0  55  0.85\n#end {"status":"finished"}\n'
    )
    run = read(text)
    assert run.df.iloc[0].tolist() == [pd.Timestamp("2025-03-14 10:00:00.25Z"), 0.25, "w", 0, 55, 0.85]
    assert run.plot("volts").yaxis.axis_label.text == "volts (V)"
    with pytest.raises(gpunb.LogError, match="later gpunb"):
        read(text.replace("#gpunb 1", "#gpunb 2"))
