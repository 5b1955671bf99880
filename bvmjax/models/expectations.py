"""Means over the response of a model of independent observations.

A model that declares the `support` of its scalar response gets quadrature, and any other gets
simulation.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Observations, Scalar
from bvmjax.models.independent import AbstractIndependent, AbstractRegression
from bvmjax.numerics.checks import require
from bvmjax.numerics.quadrature import half_line_rule, line_rule

# The rules end where the response is exp(reach) widths from its centre.
BOUNDED_REACH, MOMENT_REACH = 20, 300
_LOCATING_DRAWS, _DESIGN_ROWS, _SIMULATED = 15, 4096, 2**18


class Nodes(NamedTuple):
    """Observations with the same regressors, stacked on a first axis."""

    observations: Any
    weights: Float[Array, " nodes"]


def has_support(model: AbstractIndependent) -> bool:
    """Whether it gets quadrature."""
    return getattr(model, "support", None) is not None


def _unconstrained(support: tuple[float, float]) -> tuple[Callable, Callable]:
    """The increasing map from the support to the line, and its inverse."""
    low, high = support
    if math.isinf(low) and math.isinf(high):
        return lambda y: y, lambda t: t
    if math.isinf(high):
        return lambda y: jnp.log(y - low), lambda t: low + jnp.exp(t)
    if math.isinf(low):
        return lambda y: -jnp.log(high - y), lambda t: high - jnp.exp(-t)
    return lambda y: jnp.log(
        (y - low) / (high - y)
    ), lambda t: low + (high - low) / (1 + jnp.exp(-t))


def simulated(
    key: PRNGKeyArray, model: AbstractIndependent, parameter: Any, observation: Any, draws: int
) -> Nodes:
    """Draws with the regressors of `observation`."""
    again = jax.vmap(lambda each: model.redraw(each, parameter, observation))
    return Nodes(again(jax.random.split(key, draws)), jnp.full(draws, 1 / draws))


class _Line:
    """The response on the whole line, where a few draws, the same at every call, locate it."""

    def __init__(self, model: Any, parameter: Any, observation: Any) -> None:
        require(has_support(model), "quadrature needs the `support` of a scalar response")
        self._model, self._parameter, self._observation = model, parameter, observation
        self.to_line, self._from_line = _unconstrained(model.support)
        key, fixed = jax.random.key(0, impl="threefry2x32"), jax.lax.stop_gradient(parameter)
        draws = model.response(simulated(key, model, fixed, observation, _LOCATING_DRAWS)[0])
        require(jnp.ndim(draws) == 1, "a `support` is for a scalar response; remove it")
        ordered = jnp.sort(self.to_line(draws))
        self.centre, self.width = ordered[7], (ordered[12] - ordered[2]) / 2

    def nodes(self, points: Array, spacings: Array) -> Nodes:
        def weigh(parameter: Any, point: Scalar) -> tuple[Any, Scalar]:
            response, slope = jax.jvp(self._from_line, (point,), (jnp.ones_like(point),))
            observation = self._model.with_response(self._observation, response)
            return observation, self._model.log_density(parameter, observation) + jnp.log(slope)

        # Far out the density underflows or is not a number, and so would its gradient be.
        each = jax.vmap(weigh, (None, 0))
        _, logs = each(jax.lax.stop_gradient(self._parameter), points)
        logs += jnp.log(spacings)
        counted = (logs > -650) & (logs < jnp.inf)
        observations, logs = each(self._parameter, jnp.where(counted, points, self.centre))
        return Nodes(observations, jnp.where(counted, jnp.exp(logs + jnp.log(spacings)), 0.0))


def quadrature(
    model: AbstractIndependent, parameter: Any, observation: Any, reach: int, fineness: int = 1
) -> Nodes:
    """A rule with the regressors of `observation`. Its weights add up to the density's mass."""
    line = _Line(model, parameter, observation)
    points, spacings = line_rule(reach, fineness)
    return line.nodes(line.centre + line.width * points, line.width * spacings)


def cdf(
    model: Any,
    parameter: Any,
    observation: Any,
    factor: Callable[[Any], Scalar] = lambda _: jnp.ones(()),
) -> Scalar:
    """The integral up to the observation's response of the density, times a normalised `factor`.

    It is taken over the nearer tail, which keeps the digits of a small probability.
    """
    line = _Line(model, parameter, observation)
    start = line.to_line(jnp.clip(model.response(observation), *model.support))
    is_lower = start < line.centre
    points, spacings = half_line_rule()
    step = jnp.where(is_lower, -line.width, line.width)
    nodes, weights = line.nodes(start + step * points, line.width * spacings)
    tail = jnp.sum(weights * jax.vmap(factor)(nodes))
    return jnp.where(jnp.isnan(start + step), jnp.nan, jnp.where(is_lower, tail, 1 - tail))


def conditional(
    key: PRNGKeyArray, model: AbstractIndependent, parameter: Any, observation: Any, draws: int
) -> Nodes:
    """Nodes for the moments given the regressors of `observation`. `draws` is for simulation."""
    if has_support(model):
        return quadrature(model, parameter, observation, MOMENT_REACH)
    return simulated(key, model, parameter, observation, draws)


def typical_rows(key: PRNGKeyArray, model: AbstractIndependent, parameter: Any) -> Any:
    """Observations whose regressors stand for their law. Without regressors, one is enough."""
    if not isinstance(model, AbstractRegression):
        return model.experiment(parameter, 1, ()).simulate(key).values
    x = model.design(key, parameter, _DESIGN_ROWS)
    return x, jax.vmap(lambda row: model.respond(key, parameter, row))(x)


def by_row(
    key: PRNGKeyArray,
    model: AbstractIndependent,
    parameter: Any,
    summarise: Callable[[Nodes], Any],
    data: Observations | None,
    draws: int = _SIMULATED,
) -> Any:
    """What `summarise` makes of the nodes at each row of regressors: the data's, or the model's."""
    design_key, draws_key = jax.random.split(key)
    has_rows = data is not None and model.has_regressors
    rows = data.values if data and has_rows else typical_rows(design_key, model, parameter)
    count = len(jax.tree.leaves(rows)[0])

    def at(row: tuple[PRNGKeyArray, Any]) -> Any:
        return summarise(conditional(row[0], model, parameter, row[1], -(-draws // count)))

    return jax.lax.map(
        at, (jax.random.split(draws_key, count), rows), batch_size=math.gcd(count, 64)
    )


def products(
    key: PRNGKeyArray,
    model: AbstractIndependent,
    parameter: Any,
    function: Callable[[Any], Float[Array, " size"]],
    data: Observations | None = None,
    draws: int = _SIMULATED,
) -> Float[Array, "size size"]:
    """E[f f'], for a vector function f of one observation."""

    def summarise(nodes: Nodes) -> Array:
        values = jax.vmap(function)(nodes.observations)
        return jnp.dot(values.T, values * nodes.weights[:, None], precision="highest")

    return by_row(key, model, parameter, summarise, data, draws).mean(axis=0)
