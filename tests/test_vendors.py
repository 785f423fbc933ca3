"""Live sources other than NVIDIA's, over stand-in executables."""

import json
import os

import pytest
from logs import SNAPSHOTS, TEGRASTATS
from standins.nvml import NOT_SUPPORTED
from support import install_tool, is_gone, sampler_of, wait_for_samples, wait_until

import gpunb

# It answers by its first argument, refuses any flag that the real tool lacks, and misbehaves as `mode` says.
TOOL = """
    import json, pathlib, subprocess, sys, time
    home = pathlib.Path(sys.argv[0]).parent
    answers, known = json.loads((home / "answers").read_text())
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"unrecognized arguments: {unknown}")
    mode = (home / "mode").read_text() if (home / "mode").exists() else ""
    if mode == "hangs":
        subprocess.run([sys.executable, "-c", "import time; time.sleep(600)"])
    time.sleep(0.3 * (mode == "slow"))
    key = next((key for key in answers if key in sys.argv), "")
    print({"silent": "", "rubbish": "\\x1b[31m{[ Segmentation fault"}.get(mode, answers[key]))
"""
ROCM_FLAGS = "--showuse --showmemuse --showmeminfo vram --showtemp --showpower --showproductname --json"
MAPPING = "NPU ID  Chip ID  Chip Logic ID  Chip Name\n0  0  4  Example\n0  1  5  Example\n0  2  -  Mcu\n"
STATIC = json.dumps(
    [{"gpu": gpu, "asic": {"market_name": "Example MI"}, "driver": {"version": "6.8"}} for gpu in (0, 1)]
)
HOLDER = {"name": "python", "pid": os.getpid(), "memory_usage": {"vram_mem": {"value": 2**30, "unit": "B"}}}
TOOLS = {
    "rocm-smi": (
        {"": SNAPSHOTS["rocm json"][0]},
        f"{ROCM_FLAGS} --showmaxpower --showclocks --showuniqueid --showdriverversion",
    ),
    "hy-smi": ({"": SNAPSHOTS["hy-smi table"][0]}, ""),
    "amd-smi": (
        {
            "metric": SNAPSHOTS["amd-smi json"][0],
            "static": STATIC,
            "process": json.dumps([{"gpu": 1, "process_list": [{"process_info": HOLDER}]}]),
        },
        "metric static process -u -m -p -t -c --json --asic --driver",
    ),
    "npu-smi": ({"-m": MAPPING, "info": SNAPSHOTS["npu-smi info"][0]}, "info -m"),
    "xpu-smi": ({"": SNAPSHOTS["xpu-smi table"][0]}, "-m"),
}


@pytest.fixture
def install(no_gpu):
    def put(tool, answers=None):
        (no_gpu / "answers").write_text(json.dumps([answers or TOOLS[tool][0], TOOLS[tool][1].split()]))
        install_tool(no_gpu, tool, TOOL)
        return no_gpu / "mode"

    return put


@pytest.mark.parametrize(
    ("tool", "vendor", "variable", "second"),
    [
        ("rocm-smi", "AMD", "ROCR_VISIBLE_DEVICES", "1"),
        ("hy-smi", "Hygon", "HIP_VISIBLE_DEVICES", "1"),
        ("amd-smi", "AMD", "CUDA_VISIBLE_DEVICES", "1"),
        ("npu-smi", "Huawei", "ASCEND_RT_VISIBLE_DEVICES", "5"),
        ("xpu-smi", "Kunlun", "XPU_VISIBLE_DEVICES", "1"),
    ],
)
def test_auto_finds_the_tool_and_honours_its_variable(install, monkeypatch, tool, vendor, variable, second):
    install(tool)
    run = gpunb.start().stop()
    assert run.df[["gpu", "sm"]].to_numpy().tolist() == [[0, 71], [1, 12]] * 2
    assert (run.df.temp[0], run.devices.vendor[0]) == (58, vendor)

    monkeypatch.setenv(variable, second)
    assert gpunb.start().stop().df.gpu.unique().tolist() == [1]


def test_hip_counts_within_what_rocr_leaves(install, monkeypatch):
    install("rocm-smi")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,0")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert gpunb.devices().usable.tolist() == [False, True]


def test_amd_smi_names_devices_and_processes(install):
    install("amd-smi")
    assert gpunb.devices()[["name", "driver"]].iloc[0].tolist() == ["Example MI", "6.8"]
    assert gpunb.processes()[["gpu", "fb", "owner"]].to_numpy().tolist() == [[1, 1024, "this process"]]


def test_intels_xpu_smi_is_named_and_not_misread(install):
    install("xpu-smi", {"": "Intel XPU System Management Interface -- v1.2\nUsage: xpu-smi [Options]"})
    with pytest.raises(gpunb.DeviceError, match="Intel's"):
        gpunb.start(source="kunlun")


@pytest.mark.parametrize("fault", ["silent", "rubbish", "hangs"])
def test_a_bad_answer_costs_a_sample_and_one_note(install, fault):
    mode = install("xpu-smi")
    with gpunb.record(interval=0.05) as run:
        mode.write_text(fault)
        helpers = (
            wait_until(lambda: found if len(found := sampler_of(run).children(recursive=True)) == 2 else [])
            if fault == "hangs"
            else []
        )
        wait_until(lambda: run.df.sm.isna().any())
        mode.write_text("")
        wait_until(lambda: run.df.sm.iloc[-1] == 12)
    assert sum("so the log has gaps" in note for note in run.notes) == 1
    assert all(map(is_gone, helpers))


def test_a_tool_that_hangs_from_the_start_does_not_stop_the_block(install, capsys):
    install("npu-smi").write_text("hangs")
    run = gpunb.start().stop()
    assert "npu-smi did not answer in time" in capsys.readouterr().err
    assert (run.status, len(run.df), sampler_of(run).children(recursive=True)) == ("finished", 0, [])


def test_a_slow_tool_says_what_rate_it_got(install):
    install("rocm-smi").write_text("slow")
    with gpunb.record(interval=0.05) as run:
        wait_for_samples(run, 3)
    assert any("rocm-smi is slow: it gave a sample every" in note for note in run.notes)


def test_a_jetson_is_recorded_through_tegrastats(no_gpu, driver):
    driver.set(0, init=0, count=1, sm=NOT_SUPPORTED)
    source = f"import sys, time\nwhile sys.argv[1] == '--interval':\n print({TEGRASTATS.splitlines()[0]!r})"
    source += "; time.sleep(int(sys.argv[2]) / 1000)"
    install_tool(no_gpu, "tegrastats", source)
    with gpunb.record(interval=0.1) as run:
        wait_for_samples(run)
        tools = sampler_of(run).children()
    assert run.df[["sm", "pwr", "fb_pct"]].drop_duplicates().to_numpy().tolist() == [[71, 2.5, 25]]
    wait_until(lambda: is_gone(tools[0]))
