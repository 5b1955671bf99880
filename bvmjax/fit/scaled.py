"""The posterior of a regression with a modelled scale, in coordinates that have no units."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from bvmjax.core import Scalar
from bvmjax.fit.families import AbstractFamily
from bvmjax.fit.modes import Normal
from bvmjax.samplers.targets import AbstractTarget

_LEVEL_SD, _ONE_ROW_SD = 5.0, 0.5
# On a CPU, the scratch memory of longer sums piles up until a chain's call ends.
ROWS_AT_ONCE = 2**13


class Parts(NamedTuple):
    """Of a position, or of many on leading axes. All are standard normal under the prior."""

    mean: Any
    scale: Any
    delta: Any
    shapes: Any


@final
class Posterior(AbstractTarget):
    """`columns` are the transposed designs of the mean, the log scale and the tilt.

    They carry the priors' standard deviations. Tilts of 0 give the baseline.
    """

    family: AbstractFamily
    responses: Float[Array, " n"]
    columns: Sequence[Float[Array, "_ n"]]

    def parts(self, position: Any) -> Parts:
        """Views of it."""
        ends = [0, *itertools.accumulate(map(len, self.columns)), None]
        return Parts(*(position[..., start:end] for start, end in itertools.pairwise(ends)))

    def _log_likelihood(self, z: Array, rows: Callable[[Array], Array]) -> Scalar:
        *weights, shapes = self.parts(z)
        means, log_scales, tilts = map(jnp.dot, weights, map(rows, self.columns))
        own, shared, tilted = self.family.log_densities(
            rows(self.responses) - means, log_scales, tilts, shapes
        )
        return jnp.sum(own + tilted) + own.size * shared

    def remainder(self, z: Array) -> Scalar:
        blocks = (self.responses.size - 1) // ROWS_AT_ONCE
        if blocks < 2:
            return self._log_likelihood(z, lambda x: x)

        @jax.checkpoint
        def of_block(start: Array) -> Scalar:
            return self._log_likelihood(
                z, lambda x: jax.lax.dynamic_slice_in_dim(x, start, ROWS_AT_ONCE, axis=-1)
            )

        last = self._log_likelihood(z, lambda x: x[..., blocks * ROWS_AT_ONCE :])
        return last + jax.lax.map(of_block, ROWS_AT_ONCE * jnp.arange(blocks)).sum()

    def guess(self) -> Normal:
        """The posterior if each row told one unit about each of its three indices."""
        information = [np.square(np.asarray(each)).sum(axis=1) for each in self.columns]
        shapes = np.full(len(self.family.shape_names), self.responses.size / 100)
        sds = (1 + np.concatenate([*information, shapes])) ** -0.5
        return Normal(np.zeros(sds.size), np.diag(sds))


def orthonormalising(x: np.ndarray) -> np.ndarray:
    """The triangular R with a positive diagonal for which x R has orthogonal columns of size 1.

    Rescaling a column, or adding earlier ones to it, leaves x R as it is.
    """
    triangle = np.linalg.qr(x / np.sqrt(len(x)), mode="r")
    triangle *= np.sign(np.diag(triangle))[:, None]
    return linalg.solve_triangular(triangle, np.eye(len(triangle)))


def scale_prior(x: np.ndarray) -> np.ndarray:
    """The root of the prior covariance of the log scale's coefficients. x starts with a constant.

    The log scale varies over the rows by about 1. A column that singles out a few rows gets less,
    as the mean can fit those rows exactly, and their scale could then shrink without end.
    """
    to_columns = orthonormalising(x)
    squares = (x @ to_columns) ** 2
    rows_reached = squares.sum(axis=0) ** 2 / np.sum(squares**2, axis=0)
    cautious = _ONE_ROW_SD * np.sqrt(rows_reached / squares.max(axis=0))
    sds = np.minimum(cautious, max(1, x.shape[1] - 1) ** -0.5)
    return to_columns * np.append(_LEVEL_SD, sds[1:])
