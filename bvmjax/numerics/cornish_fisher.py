"""The Cornish-Fisher expansion: quantiles from cumulants, as a polynomial in a normal score."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Each row is a product of the standardised cumulants 3 to 6, given by its powers, then the
# divisor and the coefficients of 1, z, ..., z^5. Abramowitz and Stegun, 26.2.49 to 26.2.51.
_TERMS = (
    ((1, 0, 0, 0), 6, (-1, 0, 1, 0, 0, 0)),
    ((0, 1, 0, 0), 24, (0, -3, 0, 1, 0, 0)),
    ((2, 0, 0, 0), -36, (0, -5, 0, 2, 0, 0)),
    ((0, 0, 1, 0), 120, (3, 0, -6, 0, 1, 0)),
    ((1, 1, 0, 0), -24, (2, 0, -5, 0, 1, 0)),
    ((3, 0, 0, 0), 324, (17, 0, -53, 0, 12, 0)),
    ((0, 0, 0, 1), 720, (0, 15, 0, -10, 0, 1)),
    ((0, 2, 0, 0), -384, (0, 29, 0, -24, 0, 3)),
    ((1, 0, 1, 0), -180, (0, 21, 0, -17, 0, 2)),
    ((2, 1, 0, 0), 288, (0, 107, 0, -103, 0, 14)),
    ((4, 0, 0, 0), -7776, (0, 1511, 0, -1688, 0, 252)),
)


# A term of order j is of the size n^(-j/2).
_ORDERS = np.array([[np.dot(powers, (1, 2, 3, 4))] for powers, _, _ in _TERMS])
_POLYNOMIALS = np.array([np.divide(row, divisor) for _, divisor, row in _TERMS])

# The expansion is used, and checked, over this range of normal scores.
SCORES = np.linspace(-4, 4, 33)


def expand(standardised: list[Array]) -> tuple[Float[Array, "6"], Float[Array, ""]]:
    """The polynomial for the standardised cumulants 3 to 6, and its estimated error in the CDF.

    The estimate is six times the shift in the CDF from the last two orders, plus a twentieth of
    that from their single terms, in case these cancel by chance. It is infinite where the
    polynomial is not increasing. The factors come from a comparison with exact CDFs, which the
    tests repeat on other cases.
    """
    products = jnp.stack(
        [
            math.prod(cumulant**power for cumulant, power in zip(standardised, powers, strict=True))
            for powers, _, _ in _TERMS
        ]
    )
    coefficients = (products @ _POLYNOMIALS).at[1].add(1.0)

    powers = np.vander(SCORES, 6, increasing=True).T
    shifts = _POLYNOMIALS @ powers * np.exp(-(SCORES**2) / 2) / math.sqrt(2 * math.pi)
    by_order = jnp.abs(jnp.stack([products @ (shifts * (j == _ORDERS)) for j in (3, 4)]))
    by_term = jnp.abs(products) @ np.abs(shifts * (_ORDERS >= 3))
    estimate = jnp.max(6 * by_order.sum(axis=0) + by_term / 20)
    increasing = jnp.all(jnp.diff(coefficients @ powers) > 0)
    return coefficients, jnp.where(increasing, estimate, jnp.inf)
