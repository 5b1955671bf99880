"""The likelihood of a linear index model, augmented or not, on whole vectors of errors."""

import dataclasses
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import chebyshev

from bvmjax.core import AugmentedParameter, Observations, Real, RegressionParameter, Scalar
from bvmjax.models.errors import AbstractErrors, LogWeibullErrors
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics import folding, special
from bvmjax.numerics.roots import solve_positive, whitening

Vector = Float[Array, " n"]

# Rounding a parameter to float32 moves the log-likelihood by about n times 6e-8.
LARGEST_FLOAT32_N = 2**15
_TILTS, _MOST_UNROLLED = 24, 8


def log_masses(law: LogWeibullErrors, tilts: Vector, fineness: int) -> Vector:
    """log E[1 + tanh(t s)] at each tilt t = delta'x, interpolated from a few of them.

    The mean of tanh is odd in t, so half of the Chebyshev points serve.
    """
    errors, weights = law.rule(fineness)
    least = (0.05 / jnp.asarray(law.shape, float)).astype(tilts.dtype)
    reach = jax.lax.stop_gradient(jnp.maximum(jnp.abs(tilts).max(), least))
    points = chebyshev.chebpts1(_TILTS * fineness)
    positive = points[points > 0].astype(tilts.dtype)
    scores = reach * law.augmentation_score(errors.astype(tilts.dtype))
    odd = jnp.sum(weights.astype(tilts.dtype)[None] * jnp.tanh(jnp.outer(positive, scores)), axis=1)
    values = jnp.log1p(jnp.concatenate([-odd[::-1], odd]))
    fit = np.linalg.inv(chebyshev.chebvander(points, points.size - 1)).astype(tilts.dtype)
    coefficients = jax.lax.optimization_barrier(jnp.dot(fit, values, precision="highest"))
    return special.chebyshev_series(coefficients, tilts / reach)


def _combined(columns: Float[Array, "size n"], weights: Array) -> Vector:
    weights = weights.astype(columns.dtype)
    if len(columns) > _MOST_UNROLLED:
        return jnp.dot(weights, columns, precision="highest")
    # Written out, the sum joins the loop that follows.
    return sum((weights[j] * columns[j] for j in range(1, len(columns))), weights[0] * columns[0])


@final
class IndexLikelihood(eqx.Module):
    """Of one data set, up to a constant. It stands in for the model and its statistic.

    `directions` turn delta into coefficients of x. A `fineness` of 0 leaves out the normalising
    constant.
    """

    model: AbstractLinearIndex
    columns: Float[Array, "size n"]
    errors: Vector
    """At the coefficients `origin`."""
    origin: Float[Array, " size"]
    to_columns: Float[Array, "size size"]
    directions: Float[Array, "size rank"] | None
    fineness: int = eqx.field(static=True)
    baseline: Vector | float = 0.0
    baseline_sum: Real = 0.0

    @classmethod
    def of(
        cls, model: AbstractLinearIndex, data: Observations, directions: Any, fineness: int
    ) -> "IndexLikelihood":
        """In the precision of the data."""
        x, responses = model.linearised(data.values)
        size = x.shape[1]
        return cls(model, x.T, responses, jnp.zeros(size), jnp.eye(size), directions, fineness)

    def _terms(self, parameter: Any) -> tuple[AbstractErrors, Vector]:
        theta: RegressionParameter = parameter if self.directions is None else parameter.base
        law: Any = self.model.errors(theta)
        change = self.to_columns @ (theta.coefficients - self.origin)
        errors = self.errors - _combined(self.columns, change)
        terms = law.folded_log_kernel(errors)
        if self.directions is not None:
            tilts = _combined(self.columns, self.to_columns @ self.directions @ parameter.delta)
            terms += folding.log_tilt(tilts * law.augmentation_score(errors))
            if self.fineness:
                # Fused with the other terms, the series would not be vectorised.
                masses = jax.lax.optimization_barrier(log_masses(law, tilts, self.fineness))
                terms -= folding.fold(masses)
        return law, terms

    def log_likelihood(self, parameter: Any, statistic: object = None) -> Scalar:
        """The `statistic` is not read."""
        law, terms = self._terms(parameter)
        varying = special.total(terms - self.baseline).astype(float)
        return self.errors.size * law.log_normaliser + varying + self.baseline_sum

    def near(self, centre: Any) -> "IndexLikelihood":
        """The same in float32, measured from a parameter so that large terms cancel beforehand."""
        if self.errors.size > LARGEST_FLOAT32_N:
            return self
        origin = (centre.base if isinstance(centre, AugmentedParameter) else centre).coefficients
        root = whitening(self.columns.T) * self.errors.size**0.5
        single = IndexLikelihood(
            self.model,
            (root.T @ self.columns).astype(jnp.float32),
            (self.errors - origin @ self.columns).astype(jnp.float32),
            origin,
            solve_positive(root, jnp.eye(len(root))),
            self.directions,
            self.fineness,
        )
        _, terms = single._terms(centre)
        return dataclasses.replace(single, baseline=terms, baseline_sum=terms.astype(float).sum())
