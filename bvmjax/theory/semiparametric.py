"""Scores, information and local bias in a model of independent observations (Müller and Norets).

Coordinates are the parameter's numbers, end to end. Means over the response are by quadrature if
the model has a `support`, and by simulation if not. Regressors are those of `data`, or the model's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Observations, Scalar
from bvmjax.core.geometry import MatrixGeometry
from bvmjax.models import AbstractIndependent, Augmented, expectations
from bvmjax.models.scores import parametric_score
from bvmjax.numerics.checks import require, require_float64

Matrix = Float[Array, "dimension dimension"]


def _bound(key: PRNGKeyArray, model: Any, parameter: Any, data: Observations | None) -> Any:
    """An augmented model may depend on the regressors that the means are over."""
    require_float64("a mean over the response")
    if not isinstance(model, Augmented):
        return model, data
    rows = (
        data
        or model.data
        or Observations(expectations.typical_rows(key, model.base, parameter.base))
    )
    return model.given(rows), rows


def scores(
    model: AbstractIndependent, parameter: Any, data: Observations
) -> Float[Array, "n dimension"]:
    """The gradient of each observation's log-density."""
    if isinstance(model, Augmented) and model.data is None:
        model = model.given(data)
    return jax.vmap(parametric_score(model, parameter))(data.values)


def information(
    key: PRNGKeyArray, model: AbstractIndependent, parameter: Any, data: Observations | None = None
) -> Matrix:
    """Fisher's, for one observation."""
    model, data = _bound(key, model, parameter, data)
    return expectations.products(key, model, parameter, parametric_score(model, parameter), data)


def _inverse(matrix: Matrix) -> Matrix:
    """A generalised one, whatever the coordinates' units."""
    root = MatrixGeometry(None, jnp.zeros(len(matrix)), 1.0, matrix).inverse_root
    return jnp.dot(root, root.T, precision="highest")


class Projection(NamedTuple):
    """The efficient score is the score times `weights`, and `information` is its variance."""

    weights: Float[Array, "dimension interest"]
    information: Float[Array, "interest interest"]


def project(information: Matrix, interest: Sequence[int]) -> Projection:
    """The scores at `interest`, less their projection on all others, which may be collinear."""
    size, own = len(information), np.array(interest, int)
    require(np.all((own >= 0) & (own < size)), f"interest must lie between 0 and {size - 1}")
    weights = jnp.eye(size)[:, own]
    if (others := np.delete(np.arange(size), own)).size:
        fit = _inverse(information[np.ix_(others, others)]) @ information[np.ix_(others, own)]
        weights = weights.at[others].set(-fit)
    return Projection(weights, weights.T @ information @ weights)


def local_bias(
    key: PRNGKeyArray,
    model: AbstractIndependent,
    parameter: Any,
    misspecification: Callable[[Any], Scalar],
    data: Observations | None = None,
) -> Any:
    """sqrt(n) times the limiting bias, I^-1 E[score g], shaped like the parameter.

    By Le Cam's third lemma that is the bias of the posterior mean if the data have the density
    p (1 + g / sqrt(n)), for the function g = `misspecification` of one observation.
    """
    model, data = _bound(key, model, parameter, data)
    score = parametric_score(model, parameter)
    moments = expectations.products(
        key, model, parameter, lambda each: jnp.append(score(each), misspecification(each)), data
    )
    return ravel_pytree(parameter)[1](_inverse(moments[:-1, :-1]) @ moments[:-1, -1])


def frequentist(
    model: Any, data: Observations, functionals: Sequence[Callable[[Any], Scalar]]
) -> tuple[Float[Array, " functionals"], Float[Array, " functionals"]]:
    """The functionals at `model.estimate(data)`, and their standard errors by the delta method."""
    estimate, covariance = model.estimate(data)
    numbers, rebuild = ravel_pytree(estimate)

    def evaluate(covered: Array) -> Array:
        parameter = rebuild(numbers.at[: covered.size].set(covered))
        return jnp.stack([functional(parameter) for functional in functionals])

    covered = numbers[: len(covariance)]
    values, slopes = evaluate(covered), jax.jacobian(evaluate)(covered)
    variances = jnp.sum(slopes @ covariance * slopes, axis=1)
    return values, jnp.where(jnp.isnan(values), jnp.nan, jnp.sqrt(variances))
