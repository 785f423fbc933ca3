"""A job's own output in the same file, and logs that leave their GPUs or times to be guessed."""

import pytest
from logs import DMON, PADDLE, PMON, QUERY, SNAPSHOTS, read, read_damaged, values

TURNS = "".join(
    f"2025/03/14 10:00:0{second}.00{gpu}, {90 - 90 * gpu} %\n" for second in range(6) for gpu in (0, 1)
)
NAMELESS = f"timestamp, utilization.gpu [%]\n{TURNS}"
UNTIMED = "# gpu    pwr  gtemp     sm    mem\n" + "    0    100     50     90     30\n" * 3
BARE = "index, utilization.gpu [%], memory.used [MiB]\n" + "0, 50, 12345\n" * 3
PLAIN = "utilization.gpu [%], memory.used [MiB]\n"
LOGS = {
    "dmon": DMON,
    "untimed": UNTIMED,
    "query": QUERY,
    "nameless": NAMELESS,
    "bare": BARE,
    "paddle": PADDLE,
    "pmon": PMON,
}
LOGS["rocm"] = SNAPSHOTS["rocm table"][0]
OUTPUT = [
    *("[1, 2, 3]", "0.5312", "12 0.53 0.91", "3 200 1500 64 12", "-----------", "GPU Temp OK"),
    *(
        "Time: 00:12",
        "Time: 0:01:12",
        "45123.4567",
        "1281167000",
        "2025-03-03 10:00:00,123 INFO step 5, loss 0.3",
    ),
]


@pytest.mark.parametrize("log", LOGS)
def test_a_jobs_lines_change_nothing(log):
    clean, lines = read(LOGS[log]), LOGS[log].splitlines()
    for output in OUTPUT:
        if (log, output) != ("rocm", "3 200 1500 64 12"):  # That does look like one of its rows, torn.
            run = read("\n".join([*lines[:-1], output, lines[-1], ""]))
            assert (run.df.equals(clean.df), run.processes.equals(clean.processes)) == (True, True), output


def test_numbers_that_are_laid_out_differently_are_no_sample():
    assert read(BARE + "3,0.53,0.91\n").df.equals(read(BARE).df)
    assert read_damaged(DMON.replace("12346", "1234612")).df.fb.max() == 12400


@pytest.mark.parametrize("log", ["dmon", "untimed", "query"])
def test_a_row_behind_a_progress_bar_is_kept(log):
    *lines, last = LOGS[log].splitlines()
    assert read("\n".join([*lines, f"\r 10%|#  | 1/10 [00:01<00:09, 1.2it/s]{last}\n"])).df.equals(
        read(LOGS[log]).df
    )


def test_a_driver_error_keeps_the_lost_gpus_place():
    error = "Unable to determine the device handle for GPU 0000:01:00.0: Unknown Error"
    frame = read(NAMELESS.replace("2025/03/14 10:00:04.000, 90 %", error)).df
    assert frame.groupby("gpu").sm.agg(list).to_dict() == {0: [90] * 5, 1: [0] * 6}


@pytest.mark.parametrize(
    "text",
    [
        f"timestamp, {PLAIN}" + "".join(f"3/13/2025 10:0{n // 12}, 5 %, 9 MiB\n" for n in range(36)),
        f"timestamp, {PLAIN}" + "".join(f"3/13/2025 10:00:0{n // 4}, 5 %, 9 MiB\n" for n in range(36)),
        f"2025-03-14 10:00:00\n{PLAIN}" + "5 %, 9 MiB\n" * 10,
        (PLAIN + "5 %, 9 MiB\n" * 10) * 2,
        PLAIN + "5 %, 9 MiB\n" * 6 + "----------\n" + "5 %, 9 MiB\n" * 30,
    ],
    ids=["minutes", "seconds", "one date", "two runs", "one rule"],
)
def test_weak_evidence_of_several_gpus_is_a_warning(text):
    with pytest.raises(UserWarning, match="gpu_count="):
        read(text)
    assert len(read(text, gpu_count=1).devices) == 1


def test_at_a_pace_that_blurs_the_samples_the_memory_tells_the_gpus_apart():
    rows = (
        f"2025/03/14 10:00:00.{20 * n + 9 * g:03}, {90 * g} %, {300 + 9000 * g} MiB\n"
        for n in range(40)
        for g in (0, 1)
    )
    assert read(f"timestamp, {PLAIN}" + "".join(rows)).df.groupby("gpu").sm.mean().tolist() == [0, 90]


@pytest.mark.parametrize("header", ["0: index, utilization.gpu [%]", "index, utilization.gpu [%]"])
def test_a_rank_without_a_header_takes_anothers(header):
    run = read(f"{header}\n0: 0, 5 %\n1: 0, 95 %\n2: epoch 1\n")
    assert (run.workers, run.df.sm.tolist()) == (["log:0", "log:1"], [5, 95])


def test_devices_that_share_an_index_stay_apart():
    run = read_damaged("index, uuid, utilization.gpu [%]\n" + "0, GPU-aa, 95 %\n0, GPU-bb, 0 %\n" * 200)
    assert run.df.groupby("gpu").sm.mean().tolist() == [95, 0]
    assert run.devices.vendor_index.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,gpu_id", "2025-03-14 10:00:{},2"),
        ("date,time,gpu", "2025-03-14,10:00:{},2"),
        ("timestamp,index", "17419464{}000,2"),
    ],
)
def test_home_made_names_for_the_time_and_the_gpu(header, row):
    frame = read(
        f"{header},utilization.gpu\n" + "".join(f"{row.format(second)},5\n" for second in (10, 20))
    ).df
    assert (frame.elapsed.tolist(), frame.gpu.tolist(), frame.timestamp[0].day) == ([0, 10], [2, 2], 14)


def test_two_queries_in_one_turn_of_a_loop_are_one_sample():
    turn = "2025-03-14 10:00:0{}\nindex, utilization.gpu [%]\n0, 5 %\nindex, memory.used [MiB]\n0, 500 MiB\n"
    assert read(turn.format(0) + turn.format(5)).df[["elapsed", "sm", "fb"]].to_numpy().tolist() == [
        [0, 5, 500],
        [5, 5, 500],
    ]


def test_a_decimal_comma_with_three_digits():
    assert read("device;Average Graphics Package Power (W)\ncard0;120,125\n").df.pwr[0] == 120.125
    assert values(read('index,power.draw [W]\n0,"7,125"\n0,"1,200.50"\n').df.pwr) == [7.125, 1200.5]


def test_a_rocm_table_with_a_model_column():
    header = (
        "Device  [Model : Revision]    Temp    Power  GPU%\n        Name (20 chars)       (Edge)  (Avg)\n"
    )
    rows = "0       [0x1234 : 0x02]       37.0°C  41.0W  5%\n        Example\n"
    rows += "1       [Example Radeon XT    26.0°C  9.0W   7%\n"
    assert read(header + rows).df[["temp", "pwr", "sm"]].to_numpy().tolist() == [[37, 41, 5], [26, 9, 7]]


def test_an_older_tegrastats():
    line = "RAM 700/1876MB (lfb 100x4MB) cpu [25%,7%]@2218 EMC 3%@924 AVP 0%@81 GR3D 40%@252 EDP limit 0\n"
    assert read(line).df.iloc[0][["sm", "pclk", "fb"]].tolist() == [40, 252, 700]
