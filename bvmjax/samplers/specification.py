"""The Bayes factor for delta = 0, which says whether the base model is misspecified."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Observations, Scalar
from bvmjax.models import Augmented
from bvmjax.numerics.checks import require, require_float64
from bvmjax.priors import WithDelta
from bvmjax.samplers import laplace, proposals
from bvmjax.samplers.targets import AbstractTarget, in_laplace_coordinates


class Specification(NamedTuple):
    """A positive `log_bayes_factor` speaks for the base model. Its error is the Monte Carlo one."""

    log_bayes_factor: Scalar
    log_bayes_factor_se: Scalar
    delta_mean: Float[Array, " rank"]
    delta_sd: Float[Array, " rank"]


def _weighed(
    key: PRNGKeyArray, target: AbstractTarget, mode: Any, stages: int, draws: int
) -> tuple[Any, Array]:
    """Stacked parameters, and log weights whose exponentials have the evidence as their mean."""
    fit_key, draws_key = jax.random.split(key)
    mixture = proposals.fit(fit_key, target, mode.centre.size, stages)
    points, logs = mixture.weighed(draws_key, target, draws)
    return jax.vmap(lambda z: target.decode(z))(points), logs + mode.root.log_determinant


def check_specification(
    key: PRNGKeyArray,
    model: Augmented,
    prior: WithDelta,
    data: Observations,
    draws: int = 8192,
    stages: int = 3,
) -> Specification:
    """From the evidence with and without delta, each by importance sampling with `draws` points.

    Unlike the density of delta's draws at 0, that stays accurate when 0 is far in the tail.
    `stages` is as for `AdaptiveIndependence`.
    """
    require_float64("computing a Bayes factor")
    require(
        isinstance(model, Augmented) and isinstance(prior, WithDelta),
        "a Bayes factor for delta needs an augmented model, and a priors.WithDelta",
    )
    mode = laplace.approximate(model, prior, laplace.alone(data))
    return check_around(key, model, prior, data, mode, draws, stages)


def check_around(
    key: PRNGKeyArray,
    model: Augmented,
    prior: WithDelta,
    data: Observations,
    mode: laplace.Laplace,
    draws: int,
    stages: int,
    target: AbstractTarget | None = None,
) -> Specification:
    """The same where the `mode` is known, and perhaps the `target` in its coordinates."""
    base_key, augmented_key, constant_key = jax.random.split(key, 3)
    start = mode.centre[: prior.base.dimension]
    base_mode = laplace.approximate(model.base, prior.base, laplace.alone(data), start)
    base_target = in_laplace_coordinates(model.base, prior.base, data, base_mode)
    _, base_logs = _weighed(base_key, base_target, base_mode, 0, draws)
    target = target or in_laplace_coordinates(laplace.tractable(model), prior, data, mode)
    parameters, logs = _weighed(augmented_key, target, mode, stages, draws)
    if model.constant == "latent":

        def log_mass(each: tuple[PRNGKeyArray, Any]) -> Scalar:
            tilt = model.given(data).tilt(each[1])
            return model.simulated_log_masses(each[0], each[1].base, tilt, data.values).sum()

        masses = jax.lax.map(log_mass, (jax.random.split(constant_key, draws), parameters))
        logs = jnp.where(logs > -jnp.inf, logs - masses, logs)

    # The priors' log-densities differ in their constants by that of delta's law alone.
    both = jnp.stack([base_logs, logs - prior.sd.size / 2 * math.log(2 * math.pi)])
    totals = jax.nn.logsumexp(both, axis=1)
    shares = jnp.exp(both - totals[:, None])
    mean = shares[1] @ parameters.delta
    return Specification(
        totals[0] - totals[1],
        jnp.sqrt(jnp.sum(shares**2) - 2 / draws),
        mean,
        jnp.sqrt(shares[1] @ (parameters.delta - mean[None]) ** 2),
    )
