"""Functionals of an autoregression's map (Castillo and Rousseau, section 5)."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.core import AbstractFunctional, AbstractMap, Scalar, StepMap, WeightedSquares
from bvmjax.numerics.checks import require
from bvmjax.numerics.markov import NormalMixture

DRAWS_AT_ONCE = 32


def _stationary_square(parameter: AbstractMap) -> Scalar:
    law = parameter.stationary()
    return jnp.sum(law.weights * law.centres**2)


@final
class WeightedNorm(AbstractFunctional[AbstractMap]):
    """The integral of f^2 q_f for the weight "stationary", or of f^2 q_truth for "truth"."""

    law: NormalMixture | None

    def __init__(self, weight: str = "stationary", truth: AbstractMap | None = None) -> None:
        require(weight in ("stationary", "truth"), 'weight must be "stationary" or "truth"')
        if weight == "truth" and not isinstance(truth, AbstractMap):
            raise ValueError('the weight "truth" needs a truth that is a map')
        held = weight == "truth" and truth is not None
        self.law = eqx.filter_jit(lambda f: f.stationary())(truth) if held else None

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
            return _StationaryNormOnBins(template.bins)
        return WeightedSquares(self.law.masses(template.edges))


@final
class _StationaryNormOnBins(AbstractFunctional[StepMap]):
    """Draws with the same bins share the normal masses of those bins."""

    bins: Scalar | None

    def __call__(self, parameter: StepMap) -> Scalar:
        return _stationary_square(parameter)

    def over_draws(self, parameters: StepMap) -> Float[Array, " draws"]:
        def one(heights: Array) -> Scalar:
            return self(StepMap(heights, parameters.half_width, parameters.bound, self.bins))

        return jax.lax.map(one, parameters.heights.T, batch_size=DRAWS_AT_ONCE)
