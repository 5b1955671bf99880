"""Several runs that write to one folder."""

import json
from concurrent import futures

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bvmjax
from bvmjax.study import locks, shares
from bvmjax.study.shares import Shard
from tests.studies import assert_same_rows, density, run, snapshot, white_noise

STRETCHES = st.sets(st.integers(0, 60), max_size=10).map(sorted)
STRETCHES = STRETCHES.map(lambda ends: list(map(range, ends[::2], ends[1::2])))


def members(stretches):
    return [index for stretch in stretches for index in stretch]


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4), st.integers(1, 40))
def test_shards_divide_every_stretch_evenly_and_wholly(ends, total):
    owned = [members(Shard(number, total).share(ends)) for number in range(total)]
    assert sorted(members(owned)) == list(range(max(ends)))
    assert max(map(len, owned)) - min(map(len, owned)) <= len(ends)


@given(STRETCHES, STRETCHES)
def test_stretches_behave_as_sets(wanted, held):
    left = sorted(set(members(wanted)) - set(members(held)))
    assert members(shares.without(wanted, held)) == left
    for stretch in wanted:
        assert shares.meets(stretch, held) == bool(set(stretch) & set(members(held)))


@pytest.mark.parametrize("given", ["1", "2/2", "-1/2", "0/0", "a/b", "0/10001", (0.5, 2), 3])
def test_a_bad_shard_is_refused(given, tmp_path):
    with pytest.raises(bvmjax.StudyError, match=r"^shard: "):
        run(white_noise(), tmp_path / "out", shard=given)
    assert not (tmp_path / "out").exists()


def test_shards_side_by_side_give_the_rows_and_summary_of_one_run(tmp_path):
    study, whole, parts = density(n=[1e3, 1e5], replications=1000), tmp_path / "1", tmp_path / "5"
    assert run(study, whole).summary().retried.any()
    with futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: run(study, parts, shard=(number, 5)), [0, 1, 3, 4]))
    assert bvmjax.Results(parts).gaps()[["start", "stop"]].values.tolist() == [[400, 600]] * 2
    assert not (parts / "summary.csv").exists()

    run(study, parts, shard=" 2 / 5 ")
    assert_same_rows(whole, parts)
    assert (parts / "summary.csv").read_text() == (whole / "summary.csv").read_text()
    manifests = [json.loads((each / "manifest.json").read_text()) for each in (whole, parts)]
    assert manifests[0] | {"timings": 0} == manifests[1] | {"timings": 0}


def test_other_shards_or_a_plain_run_finish_what_shards_began(tmp_path):
    for shard in "1/3", "0/2", "6/7", None:
        run(white_noise(), tmp_path / "mixed", shard=shard)
    run(white_noise(), tmp_path / "whole")
    assert_same_rows(tmp_path / "whole", tmp_path / "mixed")


def test_added_replications_are_divided_among_all_shards(tmp_path):
    run(white_noise(), tmp_path)
    gaps = run(white_noise(), tmp_path, replications=400, shard="0/2").gaps()
    assert gaps[["start", "stop"]].values.tolist() == [[350, 400]]
    assert not (tmp_path / "summary.csv").exists()


@pytest.mark.parametrize(
    ("running", "options"),
    [
        (Shard(0, 1), {}),
        (Shard(0, 1), {"shard": "1/2"}),
        (Shard(1, 2), {}),
        (Shard(1, 2), {"shard": "1/2"}),
        (Shard(1, 2), {"shard": "2/12"}),
        (Shard(1, 2), {"shard": "0/2", "replications": 301}),
    ],
)
def test_a_run_that_could_repeat_a_living_ones_work_is_refused(tmp_path, running, options):
    run(white_noise(), tmp_path, shard="0/9")
    before = snapshot(tmp_path / "rows"), (tmp_path / "manifest.json").read_text()
    with (
        locks.claim(tmp_path, running, alone=False),
        pytest.raises(bvmjax.StudyError, match="another run is writing"),
    ):
        run(white_noise(), tmp_path, **options)
    assert (snapshot(tmp_path / "rows"), (tmp_path / "manifest.json").read_text()) == before
    run(white_noise(), tmp_path, **options)
