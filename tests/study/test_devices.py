"""Several devices, too little memory, and compiled code that outlives a command."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax.study import batches, process, routing
from bvmjax.study.device import Device
from bvmjax.study.routing import Router
from bvmjax.study.store import Store
from tests.checks import agrees
from tests.programs import MIXED_STUDY, QUICK_STUDY, program
from tests.studies import assert_same_rows, chunk_files, run, sieve, white_noise

CHAIN_STUDY = """
seed = 1
replications = 150
n = 1e4
theory_replications = 0
model = { kind = "density" }
truth = { kind = "sine_density", amplitude = 1 }
functionals.entropy = { kind = "negative_entropy" }
methods.smooth = { prior = { kind = "riemann_liouville", alpha = 1, grid = 16 }, sampler = "hmc" }
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_on(devices, study):
    Path("study.toml").write_text(study)
    command = f"run study.toml --out {devices} --device cpu"
    ran = program(command, {"JAX_NUM_CPU_DEVICES": str(devices)})
    assert ran.returncode == 0, ran.stderr
    assert (f"as {devices} devices" in ran.stderr) == (devices > 1)
    results = bvmjax.Results(str(devices))
    assert results.manifest["device"]["count"] == devices
    return results.rows()


def test_one_two_and_eight_devices_agree():
    one = rows_on(1, MIXED_STUDY)
    assert (one.attempts > 1).any()
    for devices in 2, 8:
        pd.testing.assert_frame_equal(rows_on(devices, MIXED_STUDY), one, rtol=1e-6)


@pytest.mark.verify
def test_they_agree_for_a_chain_too():
    one = rows_on(1, CHAIN_STUDY)
    for devices in 2, 8:
        gaps = rows_on(devices, CHAIN_STUDY)["mean"] - one["mean"]
        assert agrees(gaps, 0, one.sd * (2 / one.ess_bulk) ** 0.5)


def test_each_device_does_its_own_batches_and_none_talks_to_another():
    script = """
import jax, numpy as np, bvmjax
from bvmjax.study.batches import Kernel
from bvmjax.study.device import Device
from bvmjax.study.plan import plan

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
with (device := Device.default()).in_use():
    (task,) = plan(bvmjax.load_study("study.toml"), device).tasks
    kernel = Kernel(task.cell, task.routes[0], device, 1000)
    compiled = kernel.compiled(jax.random.key(0))
shape, batch = compiled.out_info["mean"].shape, kernel.batch_size
assert compiled.output_shardings["mean"].shard_shape(shape) == (shape[0], batch, *shape[2:])
assert shape[1] == 4 * batch
assert not any(word in compiled.as_text() for word in ("all-gather", "all-reduce", "collective"))
"""
    Path("study.toml").write_text("theory_replications = 0" + QUICK_STUDY)
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_gpu_that_is_not_there_is_an_error():
    Path("study.toml").write_text(QUICK_STUDY)
    for options, variables in ("--device GPU", "cpu"), ("", "cuda"):
        hidden = {"JAX_PLATFORMS": variables, "CUDA_VISIBLE_DEVICES": ""}
        ran = program(f"run study.toml --out out {options}", hidden)
        assert ran.returncode == 2
        assert "error: device: JAX finds no" in ran.stderr
        assert not Path("out").exists()


def test_chunks_are_computed_while_another_is_written(tmp_path, small_chunks, monkeypatch):
    computed, write, compute = threading.Semaphore(0), Store.write_chunk, Router.__call__

    def count(*arguments):
        results = compute(*arguments)
        computed.release()
        return results

    def slow_write(store, method, n, indices, table):
        assert indices.start > 0 or all(computed.acquire(timeout=60) for _ in range(4))
        write(store, method, n, indices, table)

    monkeypatch.setattr(Device, "workers", lambda *_: 1)
    monkeypatch.setattr(Router, "__call__", count)
    monkeypatch.setattr(Store, "write_chunk", slow_write)
    assert run(white_noise(), tmp_path).missing == 0


def test_a_few_retries_of_nuts_go_to_the_host_and_many_stay(tmp_path, monkeypatch):
    host, shared_out, share = Device("cpu", "host", 2**32, cores=3), [], routing.in_parallel

    def recorded(work, parts, device):
        parts = list(parts)
        shared_out.append([indices for _, indices in parts])
        return share(work, parts, device=device)

    monkeypatch.setattr(routing, "in_parallel", recorded)
    monkeypatch.setattr(Device, "host", lambda _: host)
    monkeypatch.setattr(Device, "batch_size", lambda *_: 1)
    monkeypatch.setattr(Router, "_chunk_size", lambda _: 100)
    # Shallow trees fail too seldom to give each core a retry.
    monkeypatch.setattr("bvmjax.study.tuning._LONG_STEP", np.inf)
    methods = {"nuts": {"prior": sieve(size=3), "sampler": "nuts"}}
    study = white_noise(replications=100, theory_replications=0, methods=methods)
    moved = run(study, tmp_path / "moved", device="cpu").rows()
    assert len(shared_out[0]) == 3
    assert list(np.concatenate(shared_out[0])) == list(moved.replication[moved.attempts > 1])

    shared_out.clear()
    monkeypatch.setattr(routing, "_RETRIES_PER_CORE", 0)
    pd.testing.assert_frame_equal(run(study, tmp_path / "kept", device="cpu").rows(), moved)
    assert not shared_out


def refuse_batches_above(largest, monkeypatch, after=0):
    call = batches.Kernel._call

    def refusing(kernel, key, indices, shape):
        if shape[2] > largest and indices[0] >= after:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")
        return call(kernel, key, indices, shape)

    monkeypatch.setattr(batches.Kernel, "_call", refusing)
    monkeypatch.setattr("bvmjax.study.device._cores", lambda: 2)


def test_when_memory_runs_out_midway_chunks_shrink_and_the_run_goes_on(
    tmp_path, small_chunks, monkeypatch, caplog
):
    study = white_noise(replications=1000)
    usual = run(study, tmp_path / "usual").rows()
    refuse_batches_above(30, monkeypatch, after=100)
    pd.testing.assert_frame_equal(run(study, tmp_path / "tight").rows(), usual, rtol=1e-6)
    assert caplog.messages == ["Out of memory; going on in batches of 25"]
    sizes = [len(pd.read_parquet(chunk)) for chunk in chunk_files(tmp_path / "tight")]
    assert (sizes[0], sizes[-1]) == (50, 25)


def test_when_not_even_one_replication_fits_the_error_says_so(tmp_path, monkeypatch):
    refuse_batches_above(0, monkeypatch)
    with pytest.raises(bvmjax.StudyError, match="has run out of memory"):
        run(white_noise(), tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on address space is Linux's")
def test_a_real_shortage_of_memory_is_survived():
    script = """
import resource, psutil, bvmjax
from bvmjax.study.device import Device

study = bvmjax.load_study("study.toml")
bvmjax.run(study, "usual", device="cpu", progress=False)
Device.batch_size = lambda *_: 256
room = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (room, room))
Device.workers = lambda *_: 1
bvmjax.run(study, "tight", device="cpu", progress=False)
"""
    # Each replication's draws take about 10 MB.
    study = QUICK_STUDY.replace("n = 1e4", "n = 10\ndraws = 5e5\ntheory_replications = 0")
    Path("study.toml").write_text(study.replace("= 200", "= 8") + 'sampler = "exact"')
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, ran.stderr
    assert "Out of memory; going on in batches of 128" in ran.stderr
    usual, tight = (bvmjax.Results(name).rows() for name in ("usual", "tight"))
    pd.testing.assert_frame_equal(tight, usual, rtol=1e-6)


def compiles_its_kernel(out, cache, **variables):
    variables |= {"XDG_CACHE_HOME": str(cache), "JAX_LOG_COMPILES": "1"}
    ran = program(f"run study.toml --quiet --out {out}", variables)
    assert ran.returncode == 0, ran.stderr
    assert "Error" not in ran.stderr
    return "replicate_batches" in ran.stderr


def test_a_command_reuses_compiled_code_and_replaces_what_a_kill_left_of_it(tmp_path):
    Path("study.toml").write_text("theory_replications = 0" + QUICK_STUDY)
    assert compiles_its_kernel("first", tmp_path)
    entries = [*tmp_path.glob("bvmjax/*/*.kernel"), *tmp_path.glob("bvmjax/*/*-cache")]
    assert {entry.suffix for entry in entries} == {".kernel", ""}
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert compiles_its_kernel("second", tmp_path)
    assert not compiles_its_kernel("third", tmp_path)
    assert_same_rows(Path("first"), Path("third"))
    assert (tmp_path / "bvmjax").stat().st_mode & 0o077 == 0


def test_a_kept_chain_gives_the_same_rows_in_another_process(tmp_path):
    # Its own Laplace approximations call LAPACK, which a process links only when it lowers a call.
    Path("study.toml").write_text("""
seed = 1
replications = 20
n = 200
theory_replications = 0
model.kind = "weibull_regression"
truth = { kind = "weibull_regression", beta = [1], shape = 2 }
functionals.mean = { kind = "coefficient", index = 0 }
methods.plain.prior.kind = "muller_norets"
""")
    assert compiles_its_kernel("first", tmp_path)
    assert not compiles_its_kernel("second", tmp_path)
    assert_same_rows(Path("first"), Path("second"))


def test_the_cache_drops_its_oldest_entries_beyond_its_limit(tmp_path, monkeypatch):
    (tmp_path / "processor").mkdir()
    for age in range(5):
        (path := tmp_path / "processor" / f"{age}-cache").write_bytes(bytes(100))
        os.utime(path, (1000 - age, 1000 - age))
    monkeypatch.setattr(process, "_MOST_CACHED_BYTES", 250)
    process._prune(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["0-cache", "1-cache"]
