"""Scores of one observation, as functions that are made once for each parameter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Observations
from bvmjax.models import expectations
from bvmjax.models.independent import AbstractIndependent
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics.roots import solve_positive, whitening

Score = Callable[[Any], Float[Array, " size"]]

VARIANCE_DRAWS, _ANCHOR_BATCHES = 4096, 2048


def is_semiparametric(model: object) -> bool:
    """Whether the model says what its parameters of interest mean outside it."""
    own = hasattr(model, "efficient_score") or hasattr(model, "influence")
    return isinstance(model, AbstractIndependent) and (
        own or isinstance(model, AbstractLinearIndex)
    )


def needs_variance(model: AbstractIndependent) -> bool:
    """Whether its efficient score has to be scaled from an influence function."""
    return not (hasattr(model, "efficient_score") or isinstance(model, AbstractLinearIndex))


def parametric_score(model: AbstractIndependent, parameter: Any) -> Score:
    """The gradient of the log-density in the parameter's numbers, end to end."""
    values, rebuild = ravel_pytree(parameter)
    return lambda observation: jax.grad(lambda x: model.log_density(rebuild(x), observation))(
        values
    )


def _needed(data: Observations | None) -> Observations:
    if data is None:
        raise ValueError(
            "this efficient score depends on the regressors of the whole sample; pass the data to"
            " `augment`, or call `model.given(data)`"
        )
    return data


def residualising(
    model: AbstractLinearIndex, size: int, interest: tuple[int, ...], data: Observations | None
) -> Float[Array, "size interest"]:
    """The D for which x'D is x~: the regressors of interest, less their fit on the others."""
    units = np.eye(size)[:, list(interest)]
    others = np.delete(np.eye(size), interest, axis=1)
    if others.size == 0:
        return jnp.asarray(units)
    x, _ = model.linearised(_needed(data).values)
    root = others @ whitening(x @ others)
    return jnp.asarray(units) - root @ ((x @ root).T @ (x @ units))


def declared(model: Any, parameter: Any) -> Score:
    """The efficient score or the influence function that the user wrote."""
    method = model.efficient_score if hasattr(model, "efficient_score") else model.influence
    return lambda observation: jnp.ravel(jnp.asarray(method(parameter, observation)))


class Anchor(NamedTuple):
    """What many draws add, at one parameter, to the scaling that few give with these regressors."""

    rows: Observations | None
    offset: Float[Array, "interest interest"]


def _of_interest(model: AbstractIndependent, parameter: Any, interest: tuple[int, ...]) -> Score:
    score = parametric_score(model, parameter)
    return lambda observation: score(observation)[np.array(interest)]


def _scaling(
    model: Any,
    parameter: Any,
    interest: tuple[int, ...],
    rows: Observations | None,
    key: PRNGKeyArray,
) -> tuple[Array, Array]:
    """E[influence influence'] and E[influence score'], whose ratio scales an influence function.

    The second is the identity. Computing it lets any estimating function serve, and keeps an s that
    vanishes exactly 0.
    """
    given, score = declared(model, parameter), _of_interest(model, parameter, interest)
    moments = expectations.products(
        key,
        model,
        parameter,
        lambda each: jnp.append(given(each), score(each)),
        rows,
        VARIANCE_DRAWS,
    )
    return moments[: len(interest), : len(interest)], moments[: len(interest), len(interest) :]


def _key() -> PRNGKeyArray:
    return jax.random.key(0, impl="threefry2x32")


def anchored(model: Any, near: Any, interest: tuple[int, ...], rows: Observations | None) -> Anchor:
    """For an influence function whose variance has to be simulated."""
    keys = jax.random.split(_key(), _ANCHOR_BATCHES)
    many = jax.lax.map(lambda key: _scaling(model, near, interest, rows, key), keys)
    few = solve_positive(*_scaling(model, near, interest, rows, _key()))
    return Anchor(rows, solve_positive(*(each.mean(axis=0) for each in many)) - few)


def split_score(
    model: AbstractIndependent,
    parameter: Any,
    interest: tuple[int, ...],
    data: Observations | None,
    anchor: Anchor | None,
) -> Callable[[Any], tuple[Array, Array]]:
    """The efficient score for gamma, and the augmentation score s. They add up to gamma's score."""
    if isinstance(model, AbstractLinearIndex):
        law = model.errors(parameter)
        directions = residualising(model, parameter.coefficients.size, interest, data)

        def of_index(observation: Any) -> tuple[Array, Array]:
            residuals = model.linearised(observation)[0] @ directions
            error = model.error(parameter, observation)
            return residuals * law.efficient_score(error), residuals * law.augmentation_score(error)

        return of_index

    given, of_interest = declared(model, parameter), _of_interest(model, parameter, interest)
    scaling = jnp.eye(len(interest))
    if anchor is not None:
        scaling = anchor.offset + solve_positive(
            *_scaling(model, parameter, interest, anchor.rows, _key())
        )
    elif needs_variance(model):
        rows = _needed(data) if model.has_regressors else None
        scaling = solve_positive(*_scaling(model, parameter, interest, rows, _key()))

    def parts(observation: Any) -> tuple[Array, Array]:
        efficient = given(observation) @ scaling
        return efficient, of_interest(observation) - efficient

    return parts
