"""Quadrature rules."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from bvmjax.numerics.special import chebyshev_series, polynomial

# It is odd, so that no point of interpolation is 0.
_ROUGH_DEGREE = 27


def legendre_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def interpolation_matrix(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The weights, on a new last axis, that interpolate from `nodes` in [0, 1] to `points`."""
    at_nodes, at_points = (
        np.polynomial.chebyshev.chebvander(2 * x - 1, nodes.size - 1) for x in (nodes, points)
    )
    return at_points @ np.linalg.inv(at_nodes)


def graded_panels(
    depth: int, depth_at_zero: int, depth_at_one: int
) -> tuple[np.ndarray, np.ndarray]:
    """Left ends and depths d of dyadic panels of width 2^-d that tile [0, 1].

    Panels of the given `depth` are halved again and again toward both ends, where integrands
    such as x^(1/2) are singular.
    """
    edges = np.unique(
        np.concatenate(
            [
                np.linspace(0, 1, 2**depth + 1),
                0.5 ** np.arange(depth, depth_at_zero + 1),
                1 - 0.5 ** np.arange(depth, depth_at_one + 1),
            ]
        )
    )
    return edges[:-1], np.rint(-np.log2(np.diff(edges))).astype(int)


def _rough_logs(reach: float) -> list[float]:
    """Chebyshev coefficients of log(1 + x) / e in e / `reach`, with x and e as in `gamma_rule`."""

    def ratio(scaled: np.ndarray) -> np.ndarray:
        e = reach * scaled
        return np.log(-special.lambertw(-np.exp(-1 - e**2 / 2), np.where(e > 0, -1, 0)).real) / e

    return np.polynomial.chebyshev.chebinterpolate(ratio, _ROUGH_DEGREE).tolist()


def gamma_rule(
    concentration: Float[Array, " size"], order: int
) -> tuple[Float[Array, "order size"], Float[Array, "order size"]]:
    """Nodes x and weights for expectations of functions of G = a (1 + x), G ~ Gamma(a), a >= 1.

    With e^2 / 2 = x - log(1 + x), the variable sqrt(a) e has the standard normal density times
    the smooth factor e / x, so Gauss-Hermite converges fast even for G log G or sqrt(G).
    """
    hermite_nodes, hermite_weights = np.polynomial.hermite_e.hermegauss(order)
    e = jnp.asarray(hermite_nodes)[:, None] * concentration[None] ** -0.5
    series = e * polynomial([1, 1 / 3, 1 / 36, -1 / 270, 1 / 4320, 1 / 17010, -139 / 5443200], e)

    # Away from 0, one step of Halley's method mends a rough y = log(1 + x).
    near, reach = jnp.abs(e) < 0.1, float(hermite_nodes[-1])
    far = jnp.where(near, 1.0, e)
    y = far * chebyshev_series(_rough_logs(reach), far / reach)
    rough = jnp.exp(y) - 1
    residual = rough - y - far**2 / 2
    step = residual * rough / (rough**2 - residual * (rough + 1) / 2)
    mended = rough - (rough + 1) * step * polynomial([1, -1 / 2, 1 / 6], step)
    nodes = jnp.where(near, series, mended)
    weights = jnp.asarray(hermite_weights)[:, None] * e / nodes
    return nodes, weights / weights.sum(axis=0, keepdims=True)


def line_rule(reach: float, fineness: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Points and spacings for a density of about unit width at 0, out to about exp(`reach`).

    It is the trapezoid rule after a double exponential change of variable, so power tails cost
    little more than normal ones.
    """
    step, bend, bulk = 0.04 / fineness, 1.2, 2.5
    count = int(bend * np.arcsinh(reach / bend) / step)
    steps = step * np.arange(-count, count + 1)
    inner = bend * np.sinh(steps / bend)
    return bulk * np.sinh(inner), bulk * step * np.cosh(inner) * np.cosh(steps / bend)


def half_line_rule() -> tuple[np.ndarray, np.ndarray]:
    """The same on the positive numbers, for a tail that starts at 0."""
    steps = np.arange(-66, 67) / 16
    points = np.exp(np.sinh(steps))
    return points, points * np.cosh(steps) / 16
