"""Ending a study at a target standard error, or at a time limit."""

import itertools

import numpy as np
import pytest
from scipy import signal, stats

import bvmjax
from bvmjax.study import options, stopping
from bvmjax.study.store import Store
from tests.studies import assert_same_rows, chunk_files, run, sieve, white_noise

STUDY = white_noise(
    replications=1e6,
    target_se=0.008,
    levels=[0.9, 0.95],
    methods={
        "plain": {"prior": sieve()},
        "recentred": {"prior": sieve(), "correction": "recentre"},
    },
)


def exact_law(coverage, counts, is_enough):
    """The probabilities with which a rule ends, and the estimates that it ends on."""
    alive, probabilities, estimates = np.ones(1), [], []
    for earlier, count in itertools.pairwise([0, *counts]):
        step = stats.binom.pmf(np.arange(count - earlier + 1), count - earlier, coverage)
        alive, hits = signal.convolve(alive, step), np.arange(count + 1)
        ends = is_enough(hits, count) | (count == counts[-1])
        probabilities.append(alive[ends])
        estimates.append(hits[ends] / count)
        alive = np.where(ends, 0.0, alive)
    return np.concatenate(probabilities), np.concatenate(estimates)


@pytest.mark.parametrize("target", [0.05, 0.01, 0.003])
def test_stopping_biases_the_coverage_by_a_small_share_of_its_error(target):
    counts = stopping.checkpoints(bvmjax.load_study(STUDY | {"target_se": target}))

    def worst(counts, is_enough):
        shares = []
        for coverage in 0.2, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999:
            weights, estimates = exact_law(coverage, counts, is_enough)
            mean = weights @ estimates
            shares.append(abs(mean - coverage) / np.sqrt(weights @ (estimates - mean) ** 2))
        return max(shares)

    assert worst(counts, lambda hits, count: stopping.are_enough(hits, count, count, target)) < 0.15
    # The plain rule looks early, and takes the estimated error as it stands.
    early = [10, 20, *counts]
    assert worst(early, lambda hits, count: hits * (count - hits) <= count**3 * target**2) > 0.15


def test_each_cell_ends_at_the_first_checkpoint_that_meets_the_target(tmp_path):
    results = run(STUDY, tmp_path)
    summary, counts = results.summary(), stopping.checkpoints(results.study)
    assert (summary.coverage_se <= 0.008).all()
    assert results.missing == 0
    assert (tmp_path / "summary.csv").exists()
    for _, rows in results.rows().groupby("method"):
        ends = [(rows[f"lower_{level}"], rows[f"upper_{level}"]) for level in (0.9, 0.95)]
        hits = np.cumsum([rows.true_value.between(*each) for each in ends], axis=1)
        reached = [count for count in counts if count <= len(rows)]
        met = [stopping.are_enough(hits[:, c - 1], c, c, 0.008).all() for c in reached]
        assert met == [False] * (len(met) - 1) + [True]
        assert list(rows.replication) == list(range(reached[-1]))


def test_the_end_depends_on_neither_chunks_nor_interruptions(tmp_path):
    run(STUDY, tmp_path / "unbroken")
    run(STUDY, tmp_path / "broken", target_se=0.02)
    chunk_files(tmp_path / "broken")[0].unlink()
    summary = run(STUDY, tmp_path / "broken", target_se=0.02).summary()
    assert (summary.coverage_se > 0.008).any()
    run(STUDY, tmp_path / "broken")
    assert_same_rows(tmp_path / "unbroken", tmp_path / "broken")


def test_shards_that_never_meet_reach_the_target_together(tmp_path):
    needed = run(STUDY, tmp_path / "alone").summary().replications
    for number in range(3):
        results = run(STUDY, tmp_path / "shards", shard=(number, 3))
        assert (results.missing == 0) == (number == 2)
    summary = results.summary()
    assert (summary.coverage_se <= 0.008).all()
    assert ((needed <= summary.replications) & (summary.replications < 1.5 * needed)).all()


def test_a_target_beyond_the_replications_is_said_to_be_missed(tmp_path, capsys):
    results = run(STUDY, tmp_path, replications=500)
    bvmjax.print_summary(results.summary(), results.study.target_se)
    assert "ran out before every standard error was 0.008" in capsys.readouterr().out


def test_at_its_time_limit_a_run_leaves_part_of_every_cell(tmp_path, small_chunks, monkeypatch):
    study, written, write = STUDY | {"target_se": None, "replications": 3000}, [], Store.write_chunk
    with monkeypatch.context() as patch:
        # A clock that ticks once for each chunk.
        patch.setattr(options.Options, "out_of_time", lambda _: len(written) >= 12)
        patch.setattr(Store, "write_chunk", lambda *arguments: written.append(write(*arguments)))
        patch.setattr("bvmjax.study.device._cores", lambda: 2)
        results = run(study, tmp_path / "cut")
    with pytest.warns(UserWarning, match="unfinished"):
        assert results.summary().replications.between(200, 600).all()
    assert not (tmp_path / "cut" / "summary.csv").exists()
    run(study, tmp_path / "cut", time_limit="1d")
    run(study, tmp_path / "whole")
    assert_same_rows(tmp_path / "cut", tmp_path / "whole")


def test_times_are_read_as_people_write_them():
    texts = [5400, 5400.0, "5400", "90m", "90 min", "1.5H", "01:30:00", "0-01:30:00"]
    assert set(map(options.seconds, texts)) == {5400}
    assert options.seconds("2-00:00:00") == options.seconds("2d") == options.seconds(2880, "m")
    for text in "", "1:30", "-5", "0", "nan", "1 week", True, float("inf"):
        with pytest.raises(bvmjax.StudyError, match="must be a time"):
            options.seconds(text)
