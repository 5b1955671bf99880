"""The program, run as a user runs it."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import bvmjax
from tests.programs import QUICK_STUDY as STUDY
from tests.programs import finish, program, start

CONFIGS = Path(__file__).parents[1] / "configs"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY)


def test_run_prints_the_table_that_summary_prints():
    ran = program("run study.toml --out out --replications 1e2")
    assert ran.returncode == 0, ran.stderr
    assert "100 replications" in ran.stdout
    assert "recentred" in ran.stdout
    assert "100%" in ran.stderr
    assert ran.stderr.startswith("Device: ")
    assert program("summary out").stdout == ran.stdout
    assert program("summary out --csv").stdout == Path("out/summary.csv").read_text()
    assert "80% lower intervals" in program("summary out --level 0.8 --interval lower").stdout


def test_explain_prints_the_prediction_and_conditions_and_writes_nothing():
    ran = program("explain study.toml")
    assert ran.returncode == 0, ran.stderr
    assert "norm: predicted for 95% intervals" in ran.stdout
    assert "3.3  gaussian_sum" in ran.stdout
    assert list(Path().iterdir()) == [Path("study.toml")]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.toml --out out", "absent.toml: cannot be read"),
        ("run typo.toml --out out", "typo.toml: truth: unknown key 'decy'; did you mean 'decay'?"),
        (
            "run infinite.toml --out out",
            "infinite.toml: functionals.norm: the true value is infinite",
        ),
        ("run study.toml --out study.toml", "study.toml: is a file"),
        ("run study.toml --out out --replications 0", "replications: must be greater"),
        ("explain infinite.toml", "infinite.toml: functionals.norm: the true value is infinite"),
        ("run study.toml --out out --shard 2/2", "shard: shards count from 0"),
        ("run study.toml --out out --time-limit soon", "time limit: must be a time such as"),
        ("run study.toml --out out --target-se 5", "target_se: must be less"),
        ("run study.toml --out out --device tpu", "device: unknown device 'tpu'"),
        ("run study.toml --out out --gpus 1", "--gpus is for a cluster; add --slurm"),
        ("run study.toml --out out --slurm --shard 0/2", "--shard, --time-limit and --device"),
        ("run study.toml --out out --slurm --time 1", "time: must be at least 5 minutes"),
        ("replay out", "out: holds no manifest.json"),
        ("summary out", "out: holds no manifest.json"),
    ],
)
def test_bad_input_exits_with_status_2_and_one_line(command, message):
    Path("typo.toml").write_text(STUDY.replace("decay = 1", "decy = 1"))
    Path("infinite.toml").write_text(STUDY.replace("decay = 1", "decay = 0.4"))
    ran = program(command)
    assert ran.returncode == 2
    assert ran.stderr.startswith(f"error: {message}")
    assert ran.stderr.count("\n") == 1
    assert not Path("out").exists()


def test_init_writes_a_valid_study_and_replaces_none():
    assert program("init new.toml").returncode == 0
    assert list(bvmjax.load_study("new.toml").methods) == ["plain", "repaired"]
    assert "study.toml: exists already" in program("init").stderr
    assert Path("study.toml").read_text() == STUDY


def test_imports_are_light_and_change_no_setting():
    script = """
import sys
import bvmjax.cli
bvmjax.load_study("study.toml")
assert not {"jax", "pandas"} & set(sys.modules)
import jax
before = dict(jax.config.values)
from bvmjax import core, functionals, models, numerics, priors, samplers, theory, truths
assert not {"pandas", "matplotlib"} & set(sys.modules)
assert bvmjax.run and before.items() <= jax.config.values.items()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_studies_are_valid(path):
    assert bvmjax.load_study(path).methods


PROCESS_STUDY = """
seed = 1
replications = 120
n = [100, 1e4]
model = { kind = "density" }
truth = { kind = "sine_density", amplitude = 1 }
functionals.mean = { kind = "moment", order = 1 }
methods.mine.prior = { kind = "gaussian_process", covariance = "kernels:wave", grid = 64 }
"""
KERNELS = "import numpy as np\ndef wave(x, y):\n    return np.exp(-np.sin(3 * (x - y)) ** 2)\n"


def test_calibrate_runs_a_users_covariance_and_notices_when_it_changes():
    """Each replication factorises a matrix, on two threads, which XLA can hang on."""
    Path("elsewhere").mkdir()
    Path("elsewhere/study.toml").write_text(PROCESS_STUDY)
    Path("elsewhere/kernels.py").write_text(KERNELS)
    ran = program("calibrate elsewhere/study.toml --out out --quiet")
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("passed") == 2

    Path("elsewhere/kernels.py").write_text(KERNELS.replace("3", "4"))
    ran = program("calibrate elsewhere/study.toml --out out --replications 200")
    assert ran.returncode == 2
    assert "the covariance of method 'mine' has changed" in ran.stderr

    Path("elsewhere/kernels.py").unlink()
    assert "120 replications" in program("summary out").stdout


@pytest.mark.verify
def test_ten_million_replications_are_run_and_summarised_within_2_gb():
    peak, process = 0, start(["run", CONFIGS / "small_histogram.toml", "--out", "out", "--quiet"])
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.01)
    assert "10000000 replications" in finish(process).stdout
    assert peak < 2e9
