import os
import re
import signal
from pathlib import Path

import pytest
from standins import nvml
from support import ROOT, install_tool, require

from gpunb import finding_runs, sim
from gpunb.recording import channel, client


def pytest_configure():
    # A shell starts its background jobs with interrupts ignored, which their children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must work where neither Jupyter nor Bokeh is installed."""
    is_test = collection_path.name.startswith("test_")
    return (
        is_test and config.option.markexpr == "gpu" and collection_path.name != "test_real_gpu.py"
    ) or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI may not skip: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Give each test its own store, working directory and sampler, and hide this machine's GPUs."""
    for name in list(os.environ):
        if re.match(r"GPUNB_|SLURM_|JPY_|.*_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|PYTHONUNBUFFERED", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GPUNB_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    yield
    client.shut_down()
    sim._start_empty()
    channel._states.clear()
    finding_runs.own_runs.clear()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    require("cc")
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(nvml_library, tmp_path, monkeypatch):
    """Two NVIDIA GPUs, as the real pynvml sees them in processes started from now on."""
    driver = nvml.Driver(tmp_path / "nvml-state", nvml_library)
    for name, value in driver.environ.items():
        monkeypatch.setenv(name, value)
    return driver


@pytest.fixture
def no_gpu(driver, tmp_path, monkeypatch):
    """No driver and no tools, whatever this machine has. Returns the only folder on PATH."""
    driver.set(0, init=nvml.DRIVER_NOT_LOADED)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


@pytest.fixture
def nvidia_smi(no_gpu):
    install_tool(no_gpu, "nvidia-smi", (Path(__file__).parent / "standins/nvidia_smi.py").read_text())
    return no_gpu


@pytest.fixture
def simulated(isolated, monkeypatch):
    monkeypatch.setenv("GPUNB_SOURCE", "simulated")
