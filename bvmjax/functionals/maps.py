"""Functionals of an autoregression's map (Castillo and Rousseau, section 5)."""

import dataclasses
import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax.core import AbstractFunctional, AbstractMap, Scalar, StepMap, WeightedSquares
from bvmjax.core.maps import DIGITS, stationary_law
from bvmjax.numerics.checks import require
from bvmjax.numerics.markov import NormalMixture, stationary_means

DRAWS_AT_ONCE = 32
_FLOAT32_DIGITS = 4


def _stationary_square(parameter: AbstractMap) -> Scalar:
    law = parameter.stationary()
    return jnp.sum(law.weights * law.centres**2)


def digits_for(n: float, bound: float, value: float, mixing_time: float = 1.0) -> int:
    """So many that the error is about a thousandth of the posterior sd at a norm of this value.

    The error comes from bins with no visit, whose heights reach the bound. Slow mixing
    magnifies it.
    """
    sd = math.sqrt(4 * abs(value) / n + 1 / n**2)
    return int(
        np.clip(math.ceil(math.log10(bound**2 * max(1, mixing_time / 100) / sd) + 1.3), 4, DIGITS)
    )


@final
class WeightedNorm(AbstractFunctional[AbstractMap]):
    """The integral of f^2 q_f for the weight "stationary", or of f^2 q_truth for "truth".

    The q_f of a sampler's draws is computed to about `digits` digits.
    """

    law: NormalMixture | None
    digits: int = eqx.field(static=True)

    def __init__(
        self, weight: str = "stationary", truth: AbstractMap | None = None, digits: int = DIGITS
    ) -> None:
        self.digits = digits
        require(weight in ("stationary", "truth"), 'weight must be "stationary" or "truth"')
        self.law = None
        if weight == "truth":
            if not isinstance(truth, AbstractMap):
                raise ValueError('the weight "truth" needs a truth that is a map')
            self.law = stationary_law(truth)

    @property
    def needs_draws(self) -> bool:
        return self.law is None

    def __call__(self, parameter: AbstractMap) -> Scalar:
        if self.law is None:
            return _stationary_square(parameter)
        return parameter.integrate(jnp.square, self.law)

    def restrict(self, template: AbstractMap) -> AbstractFunctional:
        if not isinstance(template, StepMap):
            return self
        if self.law is None:
            return _StationaryNormOnBins(template.bins, self.digits)
        return WeightedSquares(self.law.masses(template.edges))


@final
class _StationaryNormOnBins(AbstractFunctional[StepMap]):
    """Draws with the same bins share the normal masses of those bins."""

    bins: Scalar | None
    digits: int = eqx.field(static=True)

    def __call__(self, parameter: StepMap) -> Scalar:
        return _stationary_square(parameter)

    def over_draws(self, parameters: StepMap) -> Float[Array, " draws"]:
        def of_block(heights: Array) -> Array:
            block = dataclasses.replace(
                parameters, heights=heights, bins=self.bins, digits=self.digits
            )
            if block.nodes > 2 * size:
                each = jax.vmap(lambda x: self(dataclasses.replace(block, heights=x)), 1)
                return each(heights)
            kind = jnp.float32 if self.digits <= _FLOAT32_DIGITS else heights.dtype
            centres, matrices = dataclasses.replace(block, heights=heights.astype(kind)).on_nodes()
            return stationary_means(matrices, centres.astype(kind) ** 2).astype(heights.dtype)

        size, draws = parameters.heights.shape
        padded = jnp.pad(parameters.heights, ((0, 0), (0, -draws % DRAWS_AT_ONCE)))
        blocks = padded.reshape(size, -1, DRAWS_AT_ONCE).swapaxes(0, 1)
        return jax.lax.map(of_block, blocks).ravel()[:draws]
