"""Where a posterior lies and how wide it is, coordinate by coordinate, from gradients alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.core import Scalar

Vector = Float[Array, " dimension"]


def _sign_change(function: Callable[[Array], Array], shape: tuple[int, ...], steps: int) -> Array:
    """Where each output turns from positive to negative in its input: double out, then bisect."""

    def narrow(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, low, high = state
        value = function(x)
        # Overflow comes from going too far out, so a NaN turns back toward 0.
        goes_up = jnp.where(jnp.isnan(value), x < 0, value > 0)
        low, high = jnp.where(goes_up, x, low), jnp.where(goes_up, high, x)
        stride = jnp.maximum(1.0, jnp.abs(x))
        outward = jnp.where(goes_up, x + stride, x - stride)
        return jnp.where(jnp.isinf(high - low), outward, (low + high) / 2), low, high

    start = (jnp.zeros(shape), jnp.full(shape, -jnp.inf), jnp.full(shape, jnp.inf))
    return jax.lax.fori_loop(0, steps, narrow, start)[0]


def centre_and_scale(
    log_density: Callable[[Vector], Scalar], dimension: int
) -> tuple[Vector, Vector]:
    """A centre and a scale for each coordinate: the mean and sd if the density is normal.

    The scale comes from the distances d on either side of the mode at which the slope is 1 / d.
    Unlike a curvature, that is sound at a kink and in a skewed law. It presumes that the
    coordinates are independent; where they are not, a chain is slower but just as valid.
    """
    gradient = jax.grad(log_density)
    mode = _sign_change(gradient, (dimension,), steps=128)

    def slack(side: Array, log_distance: Vector) -> Vector:
        step = side * jnp.exp(log_distance)
        return 1 + step * gradient(mode + step)

    sides = jnp.array([-1.0, 1.0])
    below, above = jnp.exp(_sign_change(lambda x: jax.vmap(slack)(sides, x), (2, dimension), 20))
    return mode + (above - below) / 2, (above + below) / 2
