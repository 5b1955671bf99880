"""The analytic route is accepted only where it is right: sweeps against exact CDFs."""

import itertools

import jax
import numpy as np
import pytest

from bvmjax import functionals, priors
from bvmjax.core import Counts, GaussianCoordinates, Quadratic
from bvmjax.samplers import Analytic
from tests import oracles
from tests.priors.test_priors import SIEVES

FUNCTIONALS = {
    "entropy": functionals.NegativeEntropy(),
    "root": functionals.SquareRoot(),
    "cube": functionals.Power(3),
    "inverse_root": functionals.Power(-0.5),
}


@jax.jit
def analyse(prior, statistic, functional):
    (inference,) = Analytic()(jax.random.key(0), None, prior, statistic, [functional])
    marginal = inference.marginal
    cdf = jax.vmap(marginal.cdf)(marginal.mean + marginal.sd * oracles.SCORES)
    return inference.reliable, marginal.error, marginal.mean, marginal.sd, cdf


def sieve_case(rng, family, size, square):
    """A random posterior, and a function that gives its exact CDF."""
    n, decay, parameter = 10 ** rng.uniform(0, 4), rng.uniform(0, 2), 10 ** rng.uniform(-0.5, 1)
    k = np.arange(1.0, size + 1)
    signal = 10 ** rng.uniform(-1.5, 0.5) * k ** -rng.uniform(0.5, 2)
    observed = signal + rng.normal(size=size) / np.sqrt(n)
    linear = (1 - square) * k ** -rng.uniform(-1, 2)

    def exact(mean, sd):
        laws = (
            oracles.coordinate_posterior(family, parameter, j**-decay, y, n)
            for j, y in zip(k, observed, strict=True)
        )
        terms = [(a * x + square * x**2, mass) for a, (x, mass) in zip(linear, laws, strict=True)]
        return oracles.cdf_of_sum(terms, mean, sd)

    statistic = GaussianCoordinates(np.full(size, n), n * observed)
    return (SIEVES[family](decay, parameter, size), statistic, Quadratic(linear, square)), exact


def histogram_case(rng, name, size):
    shape = np.exp(
        10 ** rng.uniform(-2, 0.5) * np.sin(2 * np.pi * np.arange(size) / size + rng.random())
    )
    counts = rng.multinomial(int(size * 10 ** rng.uniform(-0.3, 4)), shape / shape.sum()).astype(
        float
    )
    concentration = float(rng.choice([1.0, 1.0, 1.5, 3.0]))

    def exact(mean, sd):
        return oracles.cdf_of_dirichlet_integral(
            counts + concentration, oracles.INTEGRANDS[name], mean, sd
        )

    return (priors.Histogram(size, concentration), Counts(counts), FUNCTIONALS[name]), exact


def sweep(make_case, settings, cases_each):
    """True errors of the accepted posteriors whose estimate is within a factor 10 of the limit."""
    errors = []
    for number, setting in enumerate(settings):
        rng, found = np.random.default_rng([2015, number]), 0
        for _ in range(100 * cases_each):
            arguments, exact = make_case(rng, *setting)
            reliable, estimate, mean, sd, cdf = map(np.asarray, analyse(*arguments))
            if reliable and estimate > 1e-4:
                errors.append(np.abs(cdf - exact(mean, sd)).max())
                found += 1
            if found == cases_each:
                break
    return errors


@pytest.mark.parametrize("family", SIEVES)
def test_accepted_sieve_posteriors_are_right(family):
    errors = sweep(sieve_case, [(family, 5, 1.0)], 8)
    assert len(errors) == 8
    assert max(errors) < 0.001


@pytest.mark.parametrize(("name", "size"), [("entropy", 16), ("root", 16), ("cube", 2)])
def test_accepted_histogram_posteriors_are_right(name, size):
    errors = sweep(histogram_case, [(name, size)], 8)
    assert len(errors) == 8
    assert max(errors) < 0.001


@pytest.mark.verify
@pytest.mark.parametrize(
    ("make_case", "settings"),
    [
        (sieve_case, list(itertools.product(SIEVES, [1, 2, 4, 8, 24], [0.0, 1.0]))),
        (histogram_case, list(itertools.product(FUNCTIONALS, [2, 3, 7, 16, 50, 400]))),
    ],
    ids=["sieves", "histograms"],
)
def test_a_wide_sweep_accepts_no_error_of_0_001(make_case, settings):
    errors = sweep(make_case, settings, 40)
    print(f"{len(errors)} borderline posteriors, largest error {max(errors):.2g}")
    assert len(errors) > 900
    assert max(errors) < 0.001


def test_a_posterior_that_the_expansion_gets_wrong_is_refused():
    counts = np.array([4.0, 9.0, 3.0, 6.0] * 4)
    reliable, _, mean, sd, cdf = map(
        np.asarray, analyse(priors.Histogram(16), Counts(counts), functionals.Power(3))
    )
    draws = np.mean((16 * np.random.default_rng(0).dirichlet(counts + 1, 400_000)) ** 3, axis=1)
    exact = np.searchsorted(np.sort(draws), mean + sd * oracles.SCORES) / draws.size
    assert not np.abs(cdf - exact).max() < 0.004
    assert not reliable


def test_an_empty_bin_under_a_tiny_concentration_is_left_to_draws():
    counts = Counts(np.array([0.0] + [1e6] * 15))
    assert not analyse(priors.Histogram(16, 1e-3), counts, FUNCTIONALS["root"])[0]
