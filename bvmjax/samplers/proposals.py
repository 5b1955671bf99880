"""Mixtures of multivariate t laws, fitted to a posterior by adaptive importance sampling.

An augmented posterior is a ridge, along which delta stands in for gamma. Each outlier puts a kink
in it, so the curvature at the mode says little of its length, and it may have two modes.
"""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Scalar
from bvmjax.numerics import special, standard_normal
from bvmjax.numerics.checks import is_known
from bvmjax.numerics.roots import cholesky, inverse_cholesky
from bvmjax.samplers.targets import AbstractTarget, Affine

Point = Float[Array, " dimension"]

COMPONENTS = 4
# Two more are never refitted: a wider one about the mode, and one where a second mode may be.
_WIDENING, _DEFENSIVE_SHARES = 2.5, (0.05, 0.07)
_EM_STEPS = 4


def degrees_of_freedom(dimension: int) -> int:
    """With more coordinates, a heavy radius wastes more of the draws."""
    return 6 + dimension


def stage_size(dimension: int) -> int:
    """The draws that one round of fitting takes."""
    return 1024 if dimension <= 8 else 2048 if dimension <= 16 else 4096


@final
class StudentMixture(eqx.Module):
    """In Laplace coordinates. The last two components are the defensive ones."""

    shares: Float[Array, " components"]
    means: Float[Array, "components dimension"]
    roots: Float[Array, "components dimension dimension"]
    inverse_roots: Float[Array, "components dimension dimension"]

    def __init__(self, shares: Array, means: Array, scatters: Array) -> None:
        self.shares, self.means = shares, means
        self.roots = jax.vmap(cholesky)(scatters)
        self.inverse_roots = jax.vmap(inverse_cholesky)(scatters)

    @property
    def normals(self) -> int:
        """How many standard normal variates make one draw."""
        dimension = self.means.shape[1]
        return dimension + degrees_of_freedom(dimension) + 1

    def transform(self, normals: Array) -> Point:
        """One draw."""
        dimension, normals = self.means.shape[1], normals.astype(float)
        scaled = normals[:dimension] * jax.lax.rsqrt(jnp.mean(normals[dimension:-1] ** 2))
        cuts = jax.scipy.special.ndtri(jnp.cumsum(self.shares[:-1]))
        chosen = jnp.arange(self.shares.size) == jnp.sum(normals[-1] > cuts)
        return jnp.where(chosen[:, None], self.means + self.roots @ scaled, 0.0).sum(axis=0)

    def parts(self, z: Point) -> tuple[Array, Array]:
        """Each component's share times its density, as logs, and its expected precision at z."""
        dimension = z.size
        degrees = degrees_of_freedom(dimension)
        whitened = self.inverse_roots @ z - jnp.einsum("kij,kj->ki", self.inverse_roots, self.means)
        spreads = 1 + jnp.sum(whitened**2, axis=1) / degrees
        volumes = jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        logs = jnp.log(self.shares) - volumes - (degrees + dimension) / 2 * special.log(spreads)
        return logs, (1 + dimension / degrees) / spreads

    def log_density(self, z: Point) -> Scalar:
        """With its constant."""
        (logs, _), half = self.parts(z), degrees_of_freedom(z.size) / 2
        constant = math.lgamma(half + z.size / 2) - math.lgamma(half)
        constant -= z.size / 2 * math.log(2 * half * math.pi)
        return constant + logs.max() + special.log(jnp.exp(logs - logs.max()).sum())

    def weighed(
        self, key: PRNGKeyArray, target: AbstractTarget, draws: int
    ) -> tuple[Float[Array, "draws dimension"], Float[Array, " draws"]]:
        """Draws, and their log importance weights."""
        points = jax.vmap(self.transform)(standard_normal(key, (draws, self.normals)))
        logs = jax.lax.map(lambda z: target.log_density(z), points, batch_size=target.at_once)
        logs -= jax.vmap(self.log_density)(points)
        return points, jnp.where(jnp.isnan(logs), -jnp.inf, logs)


def _moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean, and the weighted sum of squares about it."""
    mean = weights @ points / weights.sum()
    centred = points - mean[None]
    return mean, (centred * weights[:, None]).T @ centred


def _whole(points: Array, logs: Array) -> tuple[Array, Array, Array]:
    """Truncated weights that add up to their effective number, and their mean and covariance.

    The covariance is pulled toward Laplace's.
    """
    count, dimension = points.shape
    weights = jnp.minimum(jax.nn.softmax(logs), count**-0.5)
    weights *= weights.sum() / (weights @ weights)
    mean, squares = _moments(points, weights)
    return weights, mean, (squares + dimension * jnp.eye(dimension)) / (weights.sum() + dimension)


def _refitted(mixture: StudentMixture, points: Array, logs: Array, defensive: tuple) -> Any:
    """Weighted EM. Each scatter is pulled toward the whole one."""
    (weights, _, whole), dimension = _whole(points, logs), points.shape[1]
    pull = dimension**2 / 4 + 2

    def step(_: Array, mixture: StudentMixture) -> StudentMixture:
        parts, precisions = jax.vmap(mixture.parts, out_axes=1)(points)
        claims = jax.nn.softmax(parts[:COMPONENTS], axis=0) * weights[None] + 1e-9
        means, squares = jax.vmap(_moments, (None, 0))(points, claims * precisions[:COMPONENTS])
        counts = claims.sum(axis=1) + pull
        scatters = (squares + pull * whole[None]) / counts[:, None, None]
        return _with_defence(counts / counts.sum(), means, scatters, defensive)

    return jax.lax.fori_loop(0, _EM_STEPS, step, mixture)


def _with_defence(shares: Array, means: Array, scatters: Array, defensive: tuple) -> StudentMixture:
    return StudentMixture(
        jnp.append((1 - sum(_DEFENSIVE_SHARES)) * shares, jnp.array(_DEFENSIVE_SHARES)),
        jnp.concatenate([means, defensive[0]]),
        jnp.concatenate([scatters, defensive[1]]),
    )


def fit(key: PRNGKeyArray, target: AbstractTarget, dimension: int, stages: Any) -> StudentMixture:
    """After this many rounds. It explores along the target's ridge, if there is one."""
    identity, origin, ridge = (
        jnp.eye(dimension),
        jnp.zeros(dimension),
        getattr(target, "ridge", None),
    )
    basis = identity if ridge is None else ridge.basis
    # In many directions at once, a wider law would hardly overlap the posterior.
    along, boldness = basis @ basis.T, min(1, 3 / basis.shape[1])

    def wider(factor: Any) -> tuple[Array, Array]:
        return origin, identity + boldness * (factor**2 - 1) * along

    far = wider(1.5)
    if ridge is not None:
        root = ridge.basis @ ridge.far_root
        far = ridge.basis @ ridge.far_mean, identity - along + root @ root.T
    defensive = tuple(map(jnp.stack, zip(wider(_WIDENING), far, strict=True)))

    # The first round explores with components that differ, which EM then builds on.
    factors = jnp.linspace(1.0, jnp.where(stages > 0, _WIDENING, 1.2), COMPONENTS - 1)
    means, scatters = map(jnp.stack, zip(*map(wider, factors), far, strict=True))
    shares = jnp.ones(COMPONENTS).at[-1].set(jnp.where(stages > 0, 1.5, 0.1))
    shares /= shares.sum()

    def improve(stage: Array, mixture: StudentMixture) -> StudentMixture:
        drawn = mixture.weighed(jax.random.fold_in(key, stage), target, stage_size(dimension))
        return _refitted(mixture, *drawn, defensive)

    first = _with_defence(shares, means, scatters, defensive)
    return first if is_known(stages == 0) else jax.lax.fori_loop(0, stages, improve, first)


def matched(key: PRNGKeyArray, target: AbstractTarget, dimension: int) -> Affine:
    """The map from coordinates with about the posterior's mean and covariance."""
    drawn = fit(key, target, dimension, 0).weighed(key, target, 2 * stage_size(dimension))
    _, mean, covariance = _whole(*drawn)
    root = cholesky(covariance)
    found = jnp.isfinite(mean.sum() + root.sum())
    return Affine(target, jnp.where(found, mean, 0.0), jnp.where(found, root, jnp.eye(dimension)))
