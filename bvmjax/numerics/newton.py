"""Newton's method with backtracking."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Vector = Float[Array, " dimension"]

_MOST_EVALUATIONS, _TOLERANCE = 400, 1e-4


def maximise(
    log_density: Callable[[Vector], Float[Array, ""]],
    start: Vector,
    solve: Callable[[Vector, Vector], Vector],
    tolerance: float = _TOLERANCE,
) -> tuple[Vector, Bool[Array, ""]]:
    """The best point that was found, and whether it is a mode.

    `solve(position, gradient)` gives the step. It may use the curvature of another point.
    `tolerance` is the squared distance to the mode, in standard deviations.
    """
    return maximise_keeping(log_density, start, lambda *at: (solve(*at), None), tolerance)[:2]


def maximise_keeping[Kept](
    log_density: Callable[[Vector], Float[Array, ""]],
    start: Vector,
    solve: Callable[[Vector, Vector], tuple[Vector, Kept]],
    tolerance: float = _TOLERANCE,
) -> tuple[Vector, Bool[Array, ""], Kept]:
    """The same, with what else `solve` gave at the last step, such as its curvature."""
    # jit lets the shapes and the loop share one trace.
    solve = jax.jit(solve)

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        position, _, _, evaluations, _ = state
        value, gradient = jax.value_and_grad(log_density)(position)
        step, kept = solve(position, gradient)
        gain = gradient @ step

        def too_long(search: tuple[Array, Array]) -> Array:
            length, count = search
            # Far from a likelihood's maximum, the values are large and their rounding counts.
            enough = value + 0.25 * length * gain - 1e-13 * jnp.abs(value)
            return ~(log_density(position + length * step) >= enough) & (count < _MOST_EVALUATIONS)

        length, evaluations = jax.lax.while_loop(
            too_long, lambda search: (search[0] / 2, search[1] + 1), (jnp.ones(()), evaluations + 1)
        )
        found = evaluations < _MOST_EVALUATIONS
        return jnp.where(found, position + length * step, position), gain, found, evaluations, kept

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[1] > tolerance) & state[2]

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, start, start)[1])
    state: tuple[Any, ...] = (start, jnp.array(jnp.inf), jnp.array(True), jnp.zeros((), int), blank)
    position, gain, _, _, kept = jax.lax.while_loop(unfinished, improve, state)
    return position, gain <= tolerance, kept
