"""Whatever stops a run or harms its files, no finished work is lost and nothing counts twice."""

import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax.study import layout
from tests.programs import MIXED_STUDY, finish, program, start, wait_until
from tests.studies import assert_same_rows, chunk_files, run, snapshot, white_noise

COMMAND = "run study.toml --replications 6e4 --quiet --out"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A whole run, which also fills the compilation cache."""
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "study.toml").write_text(MIXED_STUDY)
    ran = program(f"{COMMAND} out", cwd=folder)
    assert ran.returncode == 0, ran.stderr
    return folder / "out"


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(MIXED_STUDY)
    return tmp_path / "out"


def assert_resumes(out, unbroken):
    kept = set(chunk_files(out))
    ran = program(f"{COMMAND} out")
    assert ran.returncode == 0, ran.stderr
    assert kept <= set(chunk_files(out))
    assert not list(out.rglob("*.partial"))
    assert_same_rows(out, unbroken)
    assert (out / "summary.csv").read_text() == (unbroken / "summary.csv").read_text()


def started_writing(out):
    begun = len(chunk_files(out))
    process = start(f"{COMMAND} out")
    wait_until(lambda: process.poll() is not None or len(chunk_files(out)) > begun)
    return process


@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=pytest.mark.verify)])
def test_runs_that_are_killed_at_random_moments_end_in_the_same_rows(kills, out, unbroken):
    rng, landed = np.random.default_rng(kills), 0
    timings = bvmjax.Results(unbroken).manifest["timings"]
    while landed < kills:
        kept = set(chunk_files(out))
        # A third fall on starting, planning or compiling, and the rest on writing or the end.
        early = rng.random() < 1 / 3
        process = start(f"{COMMAND} out") if early else started_writing(out)
        time.sleep(rng.uniform(0, 8 if early else timings["run_seconds"] / 3))
        process.kill()
        status = finish(process).returncode
        assert status in (0, -signal.SIGKILL)
        landed += status != 0
        assert kept <= set(chunk_files(out))
        if (out / "summary.csv").exists():
            assert_resumes(out, unbroken)
            shutil.rmtree(out)
    assert_resumes(out, unbroken)


def test_ctrl_c_sigterm_and_a_time_limit_each_leave_a_study_that_says_it_is_unfinished(
    out, unbroken
):
    ran = program(f"{COMMAND} out --time-limit 0.01")
    assert (ran.returncode, "UNFINISHED: 120000 of 120000" in ran.stdout) == (3, True)
    # A shell's background job ignores Ctrl-C, and so would the command that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stop in signal.SIGINT, signal.SIGTERM:
        process = started_writing(out)
        process.send_signal(stop)
        ran = finish(process)
        assert ran.returncode == 128 + stop
        assert "Run the same command again" in ran.stderr
        assert "Traceback" not in ran.stderr
        assert not list(out.rglob("*.partial"))
    ran = program("summary out")
    assert ran.stdout.startswith("UNFINISHED")
    assert "unfinished" in ran.stderr
    assert program("summary out --gaps").stdout.startswith("method,n,start,stop\ncoarse,1000,")
    assert_resumes(out, unbroken)


def test_a_second_run_on_a_folder_is_refused_and_the_first_goes_on(out, unbroken):
    first = started_writing(out)
    first.send_signal(signal.SIGSTOP)
    second = program(f"{COMMAND} out")
    first.send_signal(signal.SIGCONT)
    assert finish(first).returncode == 0
    assert (second.returncode, "another run is writing" in second.stderr) == (2, True)
    assert_same_rows(out, unbroken)


def test_a_full_disk_ends_a_run_with_a_message_and_loses_nothing(out, unbroken):
    """On a small file system where one can be mounted, and else under a limit on a file's size."""
    out.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "none", out]
    mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
    try:
        process = started_writing(out)
        if not mounted:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        ran = finish(process)
        assert ran.returncode == 2
        assert "Finished chunks are kept" in ran.stderr
        assert "Traceback" not in ran.stderr
        assert chunk_files(out)
        assert not list(out.rglob("*.partial"))
        if mounted:
            subprocess.run(["mount", "-o", "remount,size=100m", out], check=True)
        assert_resumes(out, unbroken)
    finally:
        if mounted:
            subprocess.run(["umount", out], check=True)


def flip(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


HARMS = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-20],
    "zeroed": lambda content: bytes(len(content)),
    "bit in a page": lambda content: flip(content, 1100),
    "bit in the footer": lambda content: flip(content, len(content) - 60),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_damaged_chunk_is_left_out_and_then_computed_again(harm, tmp_path, small_chunks):
    whole = run(white_noise(), tmp_path).rows()
    chunk = chunk_files(tmp_path)[1]
    chunk.write_bytes(damaged := harm(chunk.read_bytes()))
    before = snapshot(tmp_path)
    with (
        pytest.warns(UserWarning, match="unfinished: 50 of 300"),
        pytest.warns(UserWarning, match=f"{chunk.name}: is damaged"),
    ):
        assert list(bvmjax.Results(tmp_path).summary().replications) == [250]
    assert snapshot(tmp_path) == before

    pd.testing.assert_frame_equal(run(white_noise(), tmp_path).rows(), whole, check_exact=True)
    assert (tmp_path / "set_aside" / chunk.name).read_bytes() == damaged
    untouched = {path: state for path, state in before.items() if path.parent.name == "rows"}
    del untouched[chunk]
    assert untouched.items() <= snapshot(tmp_path).items()


def test_a_damaged_chunk_of_format_1_is_noticed_too(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored")
    for chunk, harm in zip(chunk_files(folder), ["truncated", "bit in a page"], strict=False):
        chunk.write_bytes(HARMS[harm](chunk.read_bytes()))
    assert bvmjax.Results(folder).missing == 2 * 12
    assert len(run(bvmjax.Results(folder).study, folder).rows()) == 3 * 2 * 12


def test_chunks_that_overlap_or_were_renamed_count_once(tmp_path):
    """As when two folders are copied together, or a file system's locks do not hold."""
    whole = run(white_noise(), first := tmp_path / "first", shard="0/1").rows()
    run(white_noise(), tmp_path / "second", shard="1/3")
    for chunk in chunk_files(tmp_path / "second"):
        shutil.copy(chunk, first / "rows")
    chunk = layout.Chunk.named(chunk_files(first)[0].name)
    moved = chunk._replace(indices=range(300, 300 + len(chunk.indices)))
    shutil.copy(first / "rows" / chunk.name, first / "rows" / moved.name)
    assert len(pd.read_parquet(first / "rows")) > 400
    with pytest.warns(UserWarning, match="left out|unfinished"):
        assert bvmjax.Results(first).rows().replication.is_unique
    run(white_noise(), first)
    pd.testing.assert_frame_equal(pd.read_parquet(first / "rows"), whole, check_exact=True)
