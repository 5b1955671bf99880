"""Adding to a folder computes only what is new, on the same data sets."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax import core, truths
from tests.checks import matches
from tests.studies import (
    assert_same_rows,
    autoregression,
    chunk_files,
    density,
    histogram,
    run,
    sieve,
    snapshot,
    steps,
    white_noise,
)

THIRD = {"third": {"kind": "cdf", "at": 1 / 3}}


def with_methods(study, **priors):
    return study | {"methods": {name: {"prior": prior} for name, prior in priors.items()}}


def means(results):
    return results.rows().pivot(index=["n", "replication"], columns="method", values="mean")


def test_another_n_gives_the_rows_of_a_study_that_had_it_from_the_start(tmp_path):
    run(white_noise(methods={"m": {"prior": sieve(size=40)}}), tmp_path / "grown")
    kept = snapshot(tmp_path / "grown" / "rows")
    larger = white_noise(n=[500, 1000], methods={"m": {"prior": sieve(size=40)}}, replications=350)
    summary = run(larger, tmp_path / "grown").summary()
    assert kept.items() <= snapshot(tmp_path / "grown" / "rows").items()
    pd.testing.assert_frame_equal(summary, run(larger, tmp_path / "whole").summary())
    assert_same_rows(tmp_path / "grown", tmp_path / "whole")


def test_later_histograms_refine_the_stored_counts_and_change_no_earlier_row(tmp_path):
    # Under a concentration of 1/k, the lowest third has one posterior mean if 3 divides k.
    first, second, third = (histogram(k, concentration=1 / k) for k in (9, 6, 15))
    study, grown = density(functionals=THIRD, n=1e5, theory_replications=0), tmp_path / "grown"
    alone = run(with_methods(study, z=first), grown).rows()
    kept = snapshot(grown / "rows")
    run(with_methods(study, m=second, z=first), grown)
    assert kept.items() <= snapshot(grown / "rows").items()
    full = with_methods(study, a=third, m=second, z=first)
    results = run(full, grown)
    table = means(results)
    np.testing.assert_allclose(table[["a", "m"]], table[["z", "z"]], rtol=1e-12)
    assert [each["methods"] for each in results.manifest["partitions"]["100000"]] == [
        ["z"],
        ["m"],
        ["a"],
    ]

    # Each method's rows come back as they were, now that later ones exist.
    before = results.rows()
    for chunk in chunk_files(grown):
        chunk.unlink()
    pd.testing.assert_frame_equal(run(full, grown).rows(), before, check_exact=True)
    pd.testing.assert_frame_equal(before[before.method == "z"].reset_index(drop=True), alone)

    # Together from the start they see other counts, so the pairing above is no accident.
    together = means(run(full, tmp_path / "together"))
    assert not np.allclose(together["a"], table["a"], rtol=1e-4)


def test_a_later_method_has_the_coverage_of_one_that_ran_alone(tmp_path):
    study = density(n=1e4, replications=6000)
    run(with_methods(study, coarse=histogram(5)), tmp_path / "grown")
    both = with_methods(study, fine=histogram(48), coarse=histogram(5))
    later, coarse = (row for _, row in run(both, tmp_path / "grown").summary().iterrows())
    alone = run(with_methods(study | {"seed": 2}, fine=histogram(48)), tmp_path / "alone")
    alone = alone.summary().iloc[0]
    assert matches(later, alone.coverage, alone.bias, 6000)
    assert not matches(coarse, alone.coverage, alone.bias, 6000)
    assert abs(later.bvm_distance - alone.bvm_distance) < 4 * np.sqrt(2) * alone.bvm_distance_se


@pytest.mark.parametrize(
    ("study", "earlier", "later"),
    [
        (white_noise(), sieve(size=11), sieve(size=40)),
        (
            autoregression(n=300, replications=40, theory_replications=0, draws=64)
            | {"functionals": {"truth": {"kind": "weighted_norm", "weight": "truth"}}},
            steps(size=4),
            steps(size=6),
        ),
    ],
    ids=["white_noise", "autoregression"],
)
def test_elsewhere_a_later_method_sees_what_it_would_have_seen(tmp_path, study, earlier, later):
    both = with_methods(study, earlier=earlier, later=later)
    run(with_methods(study, earlier=earlier), tmp_path / "grown")
    grown, whole = (means(run(both, tmp_path / name)) for name in ("grown", "whole"))
    pd.testing.assert_frame_equal(grown, whole, rtol=1e-12)


def test_a_run_stored_in_format_1_takes_another_method(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored")
    study, kept = bvmjax.Results(folder).study.as_json, snapshot(folder / "rows")
    method = next(iter(study["methods"].values()))
    study["methods"]["finer"] = method | {"prior": method["prior"] | {"size": 14}}
    assert run(study, folder).missing == 0
    assert kept.items() < snapshot(folder / "rows").items()


class Reversed(core.AbstractExperiment):
    """Its noise runs from the last coefficient, so more coefficients are other data."""

    signal: jax.Array
    n: float
    step: int

    def simulate(self, key):
        noise = jax.random.normal(key, self.signal.shape)[:: self.step]
        return core.GaussianCoordinates(self.n + 0 * noise, self.n * self.signal + noise)


class OwnTruth(core.AbstractTruth):
    step: int

    def experiment(self, n, sizes):
        return Reversed(1 / jnp.arange(1.0, max(sizes) + 1), float(n), self.step)

    def true_value(self, functional):
        return truths.PowerSequence(1.0).true_value(functional)


def test_a_users_truth_takes_another_method_only_if_its_data_stay_the_same(tmp_path):
    def extend(step):
        study = white_noise(truth=OwnTruth(step), replications=20)
        run(with_methods(study, short=sieve(size=3)), tmp_path / str(step))
        return run(
            with_methods(study, short=sieve(size=3), long=sieve(size=5)), tmp_path / str(step)
        )

    assert extend(1).missing == 0
    with pytest.raises(bvmjax.StudyError, match="would not be paired"):
        extend(-1)
    assert list(bvmjax.Results(tmp_path / "-1").study.methods) == ["short"]
