"""Making an augmented model: what is checked of its base, and how its constant is chosen."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from scipy import linalg

from bvmjax.core import Observations
from bvmjax.models import expectations, scores
from bvmjax.models.augmented import Augmented
from bvmjax.models.independent import AbstractIndependent
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics.checks import require, require_float64
from bvmjax.numerics.compiling import compiled_quickly
from bvmjax.numerics.roots import solve_positive

CONSTANTS = ("auto", "symmetry", "quadrature", "latent")

_PARAMETERS, _ROWS, _DRAWS, _REFLECTION_STEPS = 4, 256, 32, 12
_NUDGE, _ROUNDING, _MASS_TOLERANCE = 0.02, 1e-7, 1e-5
# An efficient score is refused if its correlations are this large, and 6 standard errors more.
_MOST_CORRELATION, _BATCHES = 0.05, 32


def _key() -> PRNGKeyArray:
    return jax.random.key(2025, impl="threefry2x32")


class _Probe(NamedTuple):
    """Draws at one parameter and one row of regressors."""

    efficient: Array
    augmenting: Array
    symmetric: Array
    """Whether p is even and s is odd, about the point that makes p most nearly even."""


def _reflected(model: AbstractIndependent, parameter: Any, draws: Any) -> tuple[Any, Array]:
    """The draws' mirror images, and the gaps in log p that Gauss-Newton leaves between them."""

    def mirror(centre: Array, observation: Any) -> tuple[Array, Any]:
        values, rebuild = ravel_pytree(model.response(observation))
        image = model.with_response(observation, rebuild(2 * centre - values))
        gap = model.log_density(parameter, image) - model.log_density(parameter, observation)
        return gap, image

    def improve(_: Array, centre: Array) -> Array:
        with_slope = jax.value_and_grad(mirror, has_aux=True)
        (gaps, _), slopes = jax.vmap(with_slope, (None, 0))(centre, draws)
        return centre - solve_positive(slopes.T @ slopes, slopes.T @ gaps[:, None])[:, 0]

    responses = jax.vmap(lambda each: ravel_pytree(model.response(each))[0])(draws)
    centre = jax.lax.fori_loop(0, _REFLECTION_STEPS, improve, jnp.median(responses, axis=0))
    gaps, images = jax.vmap(mirror, (None, 0))(centre, draws)
    return images, gaps


@compiled_quickly
def _probes(
    model: Any, thetas: Any, interest: tuple[int, ...], data: Observations, anchor: Any
) -> _Probe:
    """For each of the stacked parameters, and each row of the data."""

    def at(theta: Any) -> _Probe:
        parts = jax.vmap(scores.split_score(model, theta, interest, data, anchor))

        def given(key: PRNGKeyArray, row: Any) -> _Probe:
            responses = jax.tree.leaves(model.response(row))
            count = _DRAWS + 4 * sum(map(jnp.size, responses))
            draws, _ = expectations.simulated(key, model, theta, row, count)
            efficient, augmenting = parts(draws)
            if not all(map(eqx.is_inexact_array, responses)):
                return _Probe(efficient, augmenting, jnp.array(False))
            images, gaps = _reflected(model, theta, draws)
            sizes = jnp.abs(efficient + augmenting).max(axis=0, keepdims=True) + 1e-300
            even = (augmenting + parts(images)[1]) / sizes
            return _Probe(
                efficient, augmenting, jnp.all(abs(gaps[:, None]) + abs(even) < _ROUNDING)
            )

        rows = jax.tree.map(lambda x: x[np.linspace(0, len(x) - 1, _ROWS, dtype=int)], data.values)
        return jax.vmap(given)(jax.random.split(_key(), _ROWS), rows)

    return jax.lax.map(at, thetas)


@compiled_quickly
def _simulated_data(model: AbstractIndependent, parameter: Any) -> Observations:
    return model.experiment(parameter, 4096, ()).simulate(_key())


@compiled_quickly
def _moments(
    model: Any, theta: Any, interest: tuple[int, ...], data: Observations, anchor: Any
) -> Array:
    """E[f f'] for f = (1, efficient score, s), in batches that give its standard error."""
    parts = scores.split_score(model, theta, interest, data, anchor)

    def batch(key: PRNGKeyArray, start: Array) -> Array:
        places = (start + _BATCHES * np.arange(64) * (1 + data.size // 2048)) % data.size
        rows = Observations(jax.tree.map(lambda x: x[places], data.values))
        return expectations.products(
            key, model, theta, lambda each: jnp.hstack([1.0, *parts(each)]), rows, draws=4096
        )

    keys = jax.random.split(_key(), _BATCHES)
    return jax.lax.map(lambda each: batch(*each), (keys, jnp.arange(_BATCHES)))


_anchored = compiled_quickly(scores.anchored)


def _check_moments(moments: np.ndarray) -> None:
    mean, count = moments.mean(axis=0), (moments.shape[1] - 1) // 2
    require(
        abs(mean[0, 0] - 1) < _MASS_TOLERANCE,
        f"the density's integral over its `support` comes to {mean[0, 0]:.6g}, not 1; mend the"
        " support or the density's constant, or remove the support to do without quadrature",
    )
    efficient, augmenting = slice(1, count + 1), slice(count + 1, None)
    sds = np.sqrt(np.diag(mean))
    sds[augmenting] = np.hypot(sds[augmenting], sds[efficient])
    allowed = _MOST_CORRELATION * np.outer(sds, sds) + 6 * moments.std(axis=0) / _BATCHES**0.5
    fits = np.abs(mean) <= allowed
    require(fits[0, efficient], "the efficient score or influence function must have the mean 0")
    require(
        fits[0, augmenting], "the score's mean is not 0, so the simulator and log_density differ"
    )
    require(
        fits[efficient, augmenting],
        "the efficient score is correlated with the score less itself, so it is wrongly scaled or"
        " `interest` points elsewhere; if it is an influence function, name it `influence`",
    )


def _interest(model: Any, near: Any, data: Observations) -> tuple[int, ...]:
    if isinstance(model, AbstractLinearIndex):
        count = size = near.coefficients.size
    else:
        row = jax.tree.map(lambda x: x[0], data.values)
        count = jax.eval_shape(scores.declared(model, near), row).size
        size = ravel_pytree(near)[0].size
    interest = getattr(model, "interest", None)
    interest = tuple(map(int, range(count) if interest is None else interest))
    require(
        0 < len(set(interest)) == len(interest) and all(0 <= each < size for each in interest),
        f"interest must list different places from 0 to {size - 1}, but is {list(interest)}",
    )
    require(
        len(interest) == count or isinstance(model, AbstractLinearIndex),
        f"interest has {len(interest)} entries, and the efficient score has {count}",
    )
    return interest


def _nearby(near: Any) -> Any:
    """`near` and parameters around it, as something may hold at one point by chance."""
    rng = np.random.default_rng(0)

    def nudged(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf, float)[None]
        steps = _NUDGE * rng.uniform(-1, 1, (_PARAMETERS - 1, *leaf.shape[1:]))
        return np.concatenate([leaf, leaf + np.where(leaf == 0, steps, leaf * steps)])

    return jax.tree.map(nudged, near)


def _spanning(augmenting: np.ndarray, sizes: np.ndarray) -> tuple[int, ...]:
    """Columns that span the rest, of those that are more than rounding errors of the score."""
    triangle, order = linalg.qr(augmenting / sizes, mode="r", pivoting=True)
    rank = np.sum(np.abs(np.diag(triangle)) > _ROUNDING * len(augmenting) ** 0.5)
    return tuple(sorted(order[:rank].tolist()))


def _constant(wanted: str, symmetric: bool, integrable: bool) -> str:
    require(
        symmetric or wanted != "symmetry",
        "the constant is not 1 by symmetry: about no point is the density even and s odd",
    )
    require(integrable or wanted != "quadrature", "quadrature needs the model's `support`")
    if wanted != "auto":
        return wanted
    return "symmetry" if symmetric else "quadrature" if integrable else "latent"


def augment(
    model: AbstractIndependent, near: Any, data: Observations | None = None, constant: str = "auto"
) -> Augmented:
    """The model whose posterior for gamma is robust to local misspecification.

    `model` has a method `efficient_score` or `influence`. Draws at and around the parameter `near`
    settle the rank of s and the `constant`, so call this outside `jit`. The regressors are those of
    `data`, if it is given.
    """
    require_float64("augmenting a model")
    require(constant in CONSTANTS, f"constant must be one of {', '.join(CONSTANTS)}")
    require(
        scores.is_semiparametric(model),
        "to be augmented, a model must be a models.AbstractIndependent with a method"
        " efficient_score(parameter, observation) or influence(parameter, observation)",
    )
    near = jax.tree.map(lambda x: jnp.asarray(x, float), near)
    rows = _simulated_data(model, near) if data is None else data
    interest = _interest(model, near, rows)
    anchor = None
    if scores.needs_variance(model) and not expectations.has_support(model):
        anchor = _anchored(model, near, interest, rows if model.has_regressors else None)
    probes = jax.device_get(_probes(model, _nearby(near), interest, rows, anchor))
    finite = np.isfinite(probes.efficient + probes.augmenting).all(axis=(1, 2, 3))
    require(finite[0], "the score or the efficient score is not finite at draws of the model")
    efficient, augmenting = (x[finite].reshape(-1, len(interest)) for x in probes[:2])
    sizes = np.sqrt(np.mean((efficient + augmenting) ** 2, axis=0))
    require(sizes > 0, "the density does not depend on one of the parameters of interest")
    if not isinstance(model, AbstractLinearIndex):
        _check_moments(np.asarray(_moments(model, near, interest, rows, anchor)))

    kept = _spanning(augmenting, sizes)
    symmetric = not kept or bool(probes.symmetric[finite].all())
    # Unlike its square, the efficient score's product with the score has no heavy tail.
    information = (efficient / sizes).T @ ((efficient + augmenting) / sizes) / len(efficient)
    unit = np.sqrt(np.abs(np.diag(np.linalg.pinv(information)))) / sizes
    chosen = _constant(constant, symmetric, expectations.has_support(model))
    return Augmented(model, interest, kept, chosen, jnp.asarray(unit[list(kept)]), data, anchor)
