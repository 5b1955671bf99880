"""Straightening a posterior that lies along a curved ridge."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax.core import Scalar
from bvmjax.numerics.roots import solve_positive

Point = Float[Array, " dimension"]

# In standard deviations: where the ridge is sought, and where its curve levels off.
_RADIUS, _REACH = 5.0, 20.0
_MOST_TERMS, _POINTS_PER_TERM, _STEPS, _TEMPERATURE = 60, 5, 3, 6.0


@functools.cache
def _monomials(count: int) -> np.ndarray:
    """Triples of factors, where 0 is the constant. The degree is 3, or less if that is too many."""
    triples = np.array(list(itertools.combinations_with_replacement(range(count + 1), 3)))
    degrees = np.count_nonzero(triples, axis=1)
    degree = next((each for each in (3, 2) if np.sum(degrees <= each) <= _MOST_TERMS), 1)
    return triples[degrees <= degree]


def _features(along: Array) -> Array:
    factors = jnp.append(1.0, _REACH / _RADIUS * jnp.tanh(along / _REACH))
    first, second, third = (jnp.eye(factors.size)[x] @ factors for x in _monomials(along.size).T)
    return first * second * third


@final
class Ridge(eqx.Module):
    """A shear, which keeps volume: a polynomial in z along the ridge is added across it."""

    basis: Float[Array, "dimension along"]
    """Orthonormal."""
    coefficients: Float[Array, "terms dimension"]
    far_mean: Float[Array, " along"]
    far_root: Float[Array, "along along"]
    """Of a normal law along the ridge, where a second mode may lie."""

    def __call__(self, z: Point) -> Point:
        return z + _features(z @ self.basis) @ self.coefficients


def fit(
    log_density: Callable[[Point], Scalar],
    basis: Array,
    far_mean: Array,
    far_root: Array,
    at_once: int,
) -> Ridge:
    """Through the crest of a log-density in Laplace coordinates, most closely where it is high."""
    count = basis.shape[1]
    terms = len(_monomials(count))
    if terms == count + 1:
        # A curve has too many terms, and a line is what the Laplace approximation already has.
        return Ridge(basis, jnp.zeros((terms, len(basis))), far_mean, far_root)
    normals = np.random.default_rng(0).normal(size=(_POINTS_PER_TERM * terms, count))
    near, far = np.split(normals, [len(normals) * 3 // 5])
    along = jnp.concatenate([near * _RADIUS / count**0.5, far_mean[None] + far @ far_root.T])

    def climb(start: Point) -> tuple[Point, Scalar]:
        def step(z: Point, _: None) -> tuple[Point, Scalar]:
            value, gradient = jax.value_and_grad(log_density)(z)
            across = gradient - basis @ (gradient @ basis)
            return z + across / jnp.maximum(1, jnp.linalg.norm(across) / _RADIUS), value

        crest, values = jax.lax.scan(step, start, length=_STEPS)
        return crest - start, values[-1]

    batch = math.gcd(len(along), _POINTS_PER_TERM * max(1, min(4, at_once // _POINTS_PER_TERM)))
    offsets, heights = jax.lax.map(climb, along @ basis.T, batch_size=batch)
    found = jnp.isfinite(heights + offsets.sum(axis=1))
    heights = jnp.where(found, heights, -1e300)
    weighted = (
        jax.vmap(_features)(along).T * jnp.exp((heights - heights.max()) / _TEMPERATURE)[None]
    )
    normal = weighted @ jax.vmap(_features)(along) + 0.01 * jnp.eye(terms)
    coefficients = solve_positive(normal, weighted @ jnp.where(found[:, None], offsets, 0.0))
    return Ridge(basis, coefficients, far_mean, far_root)
