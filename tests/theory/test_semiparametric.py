"""Information, projections and local bias, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from bvmjax import core, models, theory, truths
from tests import semiparametric as own
from tests.checks import agrees, close
from tests.models.test_regressions import hansen

KEY = jax.random.key(0)
information = jax.jit(theory.information)


def at_zero(model, theta):
    return core.AugmentedParameter(theta, jnp.zeros(len(model.kept)))


@pytest.mark.parametrize("nu", [2.2, 5.0, 40.0])
def test_the_information_of_the_student_regression(nu):
    sigma, trigamma = 1.7, special.polygamma(1, [nu / 2, (nu + 1) / 2])
    theta = core.RegressionParameter(jnp.array([1.0, -2.0]), {"nu": nu, "sigma": sigma})
    expected = np.diag([(nu + 1) / (nu + 3) / sigma**2] * 2 + [0, 2 * nu / (nu + 3) / sigma**2])
    expected[2, 2] = -np.diff(trigamma)[0] / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    expected[2, 3] = expected[3, 2] = -2 / ((nu + 1) * (nu + 3) * sigma)
    assert information(KEY, models.StudentTRegression(), theta) == close(
        expected, rel=1e-6, abs=1e-9
    )


def student():
    x = np.random.default_rng(0).normal(1, 1, (200, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
    residuals = x[:, 1:] - x[:, :1] @ np.linalg.lstsq(x[:, :1], x[:, 1:])[0]
    theta, y = truths.SkewTRegression([1, 2, 3], 2.5, sd=2).parameter, np.linspace(-9, 9, 200)
    expected = residuals * (y - x @ [1, 2, 3])[:, None] / 4
    return models.StudentTRegression([1, 2]), theta, (x, y), expected, residuals.T @ residuals / 800


def weibull():
    x, y = np.column_stack([np.ones(50), np.linspace(-1, 2, 50)]), np.geomspace(0.01, 90, 50)
    expected = x * (y * np.exp(-x.sum(axis=1)) - 1)[:, None] / 5
    return (
        models.WeibullRegression(),
        truths.WeibullRegression([1, 1], 0.5).parameter,
        (x, y),
        expected,
        x.T @ x / 250,
    )


def log_normal():
    y, variance = np.geomspace(0.1, 20, 30), np.expm1(np.exp(-0.4))
    return (
        own.LogNormal(),
        own.values(0.5, -0.2),
        y,
        (y[:, None] / np.exp(0.5) - 1) / variance,
        [[1 / variance]],
    )


@pytest.mark.parametrize("make", [student, weibull, log_normal])
def test_the_efficient_score_is_recovered_from_the_augmented_information(make):
    base, theta, values, expected, bound = make()
    data = core.Observations(jax.tree.map(jnp.asarray, values))
    model = models.augment(base, theta, data)
    for fitted, parameter, recovers in (model, at_zero(model, theta), True), (base, theta, False):
        projection = theory.project(information(KEY, fitted, parameter, data), model.interest)
        efficient = jax.jit(theory.scores)(fitted, parameter, data) @ projection.weights
        assert np.allclose(efficient, expected, rtol=1e-4, atol=1e-4) == recovers
        assert np.allclose(projection.information, bound, rtol=1e-5) == recovers


def test_a_projection_allows_collinear_nuisance_scores_in_any_units():
    scores = np.random.default_rng(0).normal(size=(500, 3)) @ [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    left = scores[:, 0] - scores[:, 1:] @ np.linalg.lstsq(scores[:, 1:], scores[:, 0])[0]
    wide = np.column_stack([scores * [1, 1e-9, 1e9], scores[:, 1:].sum(axis=1), np.zeros(500)])
    projection = theory.project(jnp.asarray(wide.T @ wide / 500), [0])
    assert wide @ projection.weights[:, 0] == close(left, abs=1e-8)
    assert projection.information[0, 0] == close(left @ left / 500)


def test_a_response_of_two_numbers_gets_simulated_information():
    found = information(KEY, own.NormalAndLogistic(), own.values(0.0, 1.0))
    assert agrees(found, np.diag([1, 1 / 3]), np.sqrt(2 / 2**18))
    assert not agrees(found, np.diag([1, 3 / np.pi**2]), np.sqrt(2 / 2**18))


def test_le_cams_bias_is_that_of_a_direct_integral_and_augmentation_removes_it():
    nu, step = 5.0, 1e-4

    def shift(z):
        return (
            (nu + 1)
            * z
            / (nu - 2 + z**2)
            * (hansen(z, nu, step) - hansen(z, nu, -step))
            / (2 * step)
        )

    law = stats.t(nu, scale=(1 - 2 / nu) ** 0.5)
    expected = (
        2 * integrate.quad(shift, 0, np.inf)[0] / law.expect(lambda z: (6 * z / (3 + z**2)) ** 2)
    )
    assert expected < -0.2

    base, truth = models.StudentTLocation(nu), truths.SkewTLocation(nu, local_skew=3)
    bias = theory.local_bias(KEY, base, truth.parameter, truth.misspecification)
    assert bias.coefficients[0] == close(3 * expected, rel=1e-3)
    model = models.augment(base, truth.parameter)
    robust = theory.local_bias(KEY, model, at_zero(model, truth.parameter), truth.misspecification)
    assert robust.base.coefficients[0] == close(0, abs=1e-3)
    assert abs(robust.delta[0]) > 1
