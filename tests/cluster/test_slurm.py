"""Studies on a real Slurm."""

import re
from pathlib import Path

import pytest

import bvmjax
from bvmjax.study import locks
from tests.cluster.conftest import slurm
from tests.programs import MIXED_STUDY, QUICK_STUDY, finish, program, start, wait_until
from tests.studies import assert_same_rows, chunk_files

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def described(task):
    return dict(re.findall(r"(\w+)=(\S*)", slurm("scontrol", "show", "job", task)))


def test_tasks_that_are_preempted_or_told_to_end_are_requeued_and_give_a_local_runs_rows():
    Path("study.toml").write_text(MIXED_STUDY)
    command, out = ["run", "study.toml", "--replications", "4e5", "--out"], Path("it's $HOME; x")
    local = program([*command, "local"])
    assert local.returncode == 0, local.stderr

    options = "--slurm --tasks 2 --partition spare --time 30 --memory 2G --sbatch comment=a --wait"
    waiting = start([*command, str(out), *options.split()])
    job = re.match(r"Submitted job (\d+), with 2 tasks", waiting.stdout.readline())[1]
    tasks = [f"{job}_0", f"{job}_1"]
    asked = {"Partition": "spare", "TimeLimit": "00:30:00", "MinMemoryNode": "2G", "Comment": "a"}
    assert asked.items() <= described(tasks[0]).items()

    def interrupt(*how):
        begun = len(chunk_files(out))
        wait_until(lambda: len(chunk_files(out)) > begun)
        # Without it no task can finish, however fast the machine.
        with locks.turn(out):
            restarts, kept = described(tasks[0])["Restarts"], set(chunk_files(out))
            slurm(*how)
            wait_until(lambda: described(tasks[0])["Restarts"] > restarts)
            wait_until(lambda: described(tasks[0])["JobState"] != "COMPLETING")
        assert not (out / "summary.csv").exists()
        return kept

    kept = interrupt("sbatch", "--partition=urgent", "--exclusive", "-o/dev/null", "--wrap=true")
    assert program(["summary", str(out)]).stdout.startswith("UNFINISHED")
    # This is how a task learns that its time is nearly up.
    kept |= interrupt("scancel", "--signal=USR2", tasks[0])

    ran = finish(waiting)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout == local.stdout
    assert described(tasks[0])["Restarts"] == "2"
    assert "PREEMPTION" in next(Path(f"{out}.slurm").glob(f"{tasks[0]}_*.out")).read_text()
    assert kept <= set(chunk_files(out))
    assert_same_rows(out, Path("local"))
    assert (out / "summary.csv").read_text() == Path("local/summary.csv").read_text()


def test_a_users_module_reaches_the_tasks_and_a_cancelled_one_leaves_a_gap(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "own.py").write_text("def square(f, x):\n    return f * f\n")
    functional = '{ kind = "integral", integrand = "own:square" }'
    study = MIXED_STUDY.replace('{ kind = "negative_entropy" }', functional)
    (folder / "study.toml").write_text("theory_replications = 0" + study.replace("1e3, ", ""))

    job = bvmjax.submit(folder / "study.toml", "out", replications=90, tasks=3, cpus=2)
    slurm("scancel", f"{job.job}_1", f"{job.job}_2")
    job.wait()
    assert job.results().gaps()[["start", "stop"]].values.tolist() == [[30, 90]]
    assert "Device: CPU, 2 cores, shard 0/3" in next(job.logs.glob("*_0_0_log.out")).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [("--partition absent", "invalid partition"), ("--gpus 1", "node configuration")],
)
def test_what_slurm_refuses_is_an_error_that_gives_its_reason(options, message):
    Path("study.toml").write_text(QUICK_STUDY)
    ran = program(f"run study.toml --out out --slurm {options}")
    assert ran.returncode == 2
    assert "Slurm refused the job" in ran.stderr
    assert message in ran.stderr
    assert not Path("out").exists()
