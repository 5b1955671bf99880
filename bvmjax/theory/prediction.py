"""The bias and the two spreads of a posterior at a finite n, with nothing simulated.

Over data sets and posterior, the parameter is x + A z + B z' for standard noises z and z'. A is
the root of the posterior's covariance, and B that of its mean's. With the gradient g and Hessian
H of psi at x, S = A A' and T = B B', to the second order

    E psi = psi(x) + tr(H (S + T)) / 2,
    the variance of the posterior mean = g'T g + tr(H T H T) / 2,
    the mean posterior variance = g'S g + tr(H S H S) / 2 + tr(H S H T).
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax import normal_theory
from bvmjax.core import (
    AbstractFixedPrior,
    AbstractGeometry,
    AbstractPrior,
    Coefficients,
    Counts,
    GaussianCoordinates,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.models import Autoregression, Density, WhiteNoise
from bvmjax.numerics.checks import require_float64
from bvmjax.numerics.roots import multinomial_root
from bvmjax.priors import Histogram, Histograms, RandomSize, StepFamily, Steps
from bvmjax.priors.histogram import DirichletPosterior
from bvmjax.priors.sieves import AbstractSieve
from bvmjax.samplers import laplace, temper

Vector = Float[Array, " dimension"]

_HERMITE_NODES = 24
# Of integrands such as f log f, each order is about this share of the last, times Var(log f).
_DENSITY_CURVATURE = 0.5
_PROBE_BUDGET, _PROBE_RANGE = 2**22, (8, 256)


class Prediction(NamedTuple):
    """What the theory expects of the posterior of one functional."""

    bias: Scalar
    posterior_sd: Scalar
    sampling_sd: Scalar
    bias_error: Scalar
    """About how much the terms beyond the second order may add to the bias."""

    def coverage(self, level: Real = 0.95, interval: str = "equal_tailed") -> Scalar:
        """The coverage if the posterior and its mean are normal."""
        return normal_theory.coverage(jax.scipy.special, *self[:3], level, interval)


class _Law(NamedTuple):
    """x, A and B. `skew(g)` is a function whose Hessian adds what a skewed law does to psi."""

    centre: Vector
    decode: Callable[[Vector], Any]
    spread: Callable[[Vector], Vector]
    scatter: Callable[[Vector], Vector]
    noise_size: int
    curvature: Real = 0.0
    """The relative size of the next order, for each unit of squared LAN distance."""
    skew: Callable[[Vector], Callable[[Vector], Real]] = lambda _: lambda _: 0.0
    drift: Callable[[Vector, Vector], Real] = lambda *_: 0.0


def _coordinate_law(update: Callable, expected: GaussianCoordinates, decode: Callable) -> _Law:
    """Coordinates are independent, so one Gauss-Hermite rule gives the moments of all."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)

    def moments(node: Real) -> tuple[Array, Array]:
        shift = expected.shift + node * jnp.sqrt(expected.precision)
        return update(GaussianCoordinates(expected.precision, shift)).moments()

    def add_node(totals: Array, node: Array) -> tuple[Array, None]:
        mean, variance = moments(node[0])
        change = mean - middle
        return totals + node[1] * jnp.stack([change, change**2, variance]), None

    middle, _ = moments(0.0)
    rule = jnp.stack([nodes, weights / weights.sum()], axis=1)
    (change, square, variance), _ = jax.lax.scan(add_node, jnp.zeros((3, middle.size)), rule)
    spread, scatter = jnp.sqrt(variance), jnp.sqrt((square - change**2).clip(min=1e-300))
    return _Law(middle + change, decode, lambda z: spread * z, lambda z: scatter * z, middle.size)


def _dirichlet_law(posterior: DirichletPosterior, geometry: AbstractGeometry, power: float) -> _Law:
    total = posterior.concentration.sum()
    mean = posterior.concentration / total
    return _Law(
        mean,
        lambda weights: StepDensity(weights, posterior.bins),
        lambda z: multinomial_root(mean.clip(min=1e-300), z) / jnp.sqrt(total + 1),
        lambda z: power * geometry.scatter(z) * geometry.n**0.5 / total,
        mean.size,
        curvature=_DENSITY_CURVATURE,
    )


def _laplace_law(prior: AbstractFixedPrior, geometry: AbstractGeometry, power: float) -> _Law:
    """Around the mode of the expected log posterior, which the score moves by Newton's step."""
    model, expected = geometry.expected()
    statistic = temper(model, expected, power)
    mode = laplace.approximate(model, prior, laplace.alone(statistic))
    log_posterior = laplace.log_posterior(model, prior, statistic)
    if laplace.has_independent_coordinates(model, prior):
        mode = laplace.recentre(mode, log_posterior)
    centre = jnp.where(mode.converged, mode.centre, jnp.nan)

    def score(noise: Vector) -> Callable[[Vector], Scalar]:
        gradient = power * geometry.n**0.5 * geometry.scatter(noise)
        return lambda position: jnp.sum(gradient * geometry.tangent(prior.decode(position)))

    def scatter(noise: Vector) -> Vector:
        return mode.root.solve(jax.grad(score(noise))(centre))

    def along(function: Callable[[Vector], Scalar], step: Vector) -> Callable[[Vector], Scalar]:
        return lambda position: jax.jvp(function, (position,), (step,))[1]

    return _Law(
        centre,
        prior.decode,
        lambda z: mode.root(z),
        scatter,
        geometry.origin.size,
        curvature=_DENSITY_CURVATURE * isinstance(geometry.centre, StepDensity),
        skew=lambda gradient: along(log_posterior, mode.root.solve(gradient)),
        drift=lambda gradient, noise: along(
            along(score(noise), mode.root.solve(gradient)), scatter(noise)
        )(centre),
    )


def _law(geometry: AbstractGeometry, prior: AbstractPrior, power: float) -> _Law:
    model, expected = geometry.expected()
    if power < 1 and not isinstance(model, WhiteNoise | Density | Autoregression):
        expected = None

    def tempered(update: Callable) -> Callable:
        return lambda statistic, *size: update(temper(model, statistic, power), *size)

    if isinstance(prior, AbstractSieve) and isinstance(expected, GaussianCoordinates):
        return _coordinate_law(tempered(prior.update), expected, Coefficients)
    steps = prior.family if isinstance(prior, RandomSize) else prior
    if isinstance(steps, Steps | StepFamily) and isinstance(expected, GaussianCoordinates):
        fixed = Steps(expected.shift.size, steps.bound, steps.half_width)
        return _coordinate_law(
            tempered(fixed.update),
            expected,
            lambda heights: dataclasses.replace(geometry.centre, heights=heights),
        )
    if isinstance(prior, Histogram) and isinstance(expected, Counts):
        return _dirichlet_law(tempered(prior.update)(expected), geometry, power)
    if isinstance(prior, RandomSize) and isinstance(prior.family, Histograms):
        size = jnp.asarray(geometry.centre.size, float)
        return _dirichlet_law(tempered(prior.family.update)(expected, size), geometry, power)
    if isinstance(prior, AbstractFixedPrior):
        return _laplace_law(prior, geometry, power)
    raise NotImplementedError(f"there is no prediction for a {type(prior).__name__}")


def _probe(index: Array, size: int) -> Vector:
    """A row of Hadamard's matrix with fixed signs. `size` rows give a trace exactly."""
    places = jnp.arange(size, dtype=jnp.uint32)
    flips = np.random.default_rng(0).integers(2, size=size, dtype=np.uint8)
    odd = (jax.lax.population_count(places & index) + flips.astype(np.uint32)) & 1
    return 1 - 2 * odd.astype(float)


def _predict(law: _Law, geometry: AbstractGeometry, functional: Callable, true_value: Real) -> Any:
    def psi(position: Vector) -> Scalar:
        return functional(law.decode(position))

    value, gradient = jax.value_and_grad(psi)(law.centre)
    skew = law.skew(gradient)
    _, hessian = jax.linearize(jax.grad(lambda x: psi(x) + skew(x)), law.centre)
    _, moved = jax.linearize(lambda x: geometry.tangent(law.decode(x)), law.centre)
    spread_back = jax.vjp(law.spread, jnp.zeros_like(law.centre))[1]
    scatter_back = jax.vjp(law.scatter, jnp.zeros(law.noise_size))[1]

    def traces(index: Array) -> Array:
        noise = _probe(index, law.noise_size)
        steps = jnp.stack([law.spread(_probe(index, law.centre.size)), law.scatter(noise)])
        bent, directions = jax.vmap(hessian)(steps), jax.vmap(moved)(steps)
        within = jnp.sum(jax.vmap(spread_back)(bent)[0] ** 2, axis=1)
        return jnp.stack(
            [
                jnp.sum(steps * bent) / 2 + law.drift(gradient, noise),
                within[0] / 2 + within[1],
                jnp.sum(scatter_back(bent[1])[0] ** 2) / 2,
                jax.vmap(geometry.inner)(directions, directions).sum(),
            ]
        )

    size = max(law.centre.size, law.noise_size)
    count = min(np.clip(_PROBE_BUDGET // size, *_PROBE_RANGE), size)
    indices = jnp.arange(2 ** int(count - 1).bit_length(), dtype=jnp.uint32)
    bias, posterior, sampling, distance = jax.lax.map(traces, indices).mean(axis=0)
    return Prediction(
        value - true_value + bias,
        jnp.sqrt(jnp.sum(spread_back(gradient)[0] ** 2) + posterior),
        jnp.sqrt(jnp.sum(scatter_back(gradient)[0] ** 2) + sampling),
        law.curvature * jnp.abs(bias) * distance,
    )


def predict(
    geometry: AbstractGeometry,
    prior: AbstractPrior,
    functional: Callable[[Any], Scalar],
    true_value: Real,
    tempering: float = 1.0,
) -> Prediction:
    """For the geometry at the truth, on the prior's coefficients or bins.

    Under a random size, it is the prediction given the geometry's number of bins.
    """
    return predict_each(geometry, prior, [functional], [true_value], tempering)[0]


def predict_each(
    geometry: AbstractGeometry,
    prior: AbstractPrior,
    functionals: list,
    true_values: list[Real],
    tempering: float = 1.0,
) -> list[Prediction]:
    """The same for several functionals, which share the work on the prior."""
    require_float64("predicting a coverage")
    law = _law(geometry, prior, tempering)
    return [_predict(law, geometry, *pair) for pair in zip(functionals, true_values, strict=True)]
