"""Müller and Norets' priors."""

import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractFixedPrior, AugmentedParameter, Real, RegressionParameter, Scalar
from bvmjax.numerics.checks import require

Position = Float[Array, " dimension"]

PUBLISHED_DELTA_SD = 0.2


def degrees_of_freedom(z: Any, exp: Callable = jnp.exp) -> Any:
    """nu, from a coordinate that is standard normal under the published prior."""
    return 2 + exp(math.log(2) + z)


@final
class MullerNorets(AbstractFixedPrior[RegressionParameter]):
    """Independent normal laws, for a model's `size` coefficients and its `nuisance` parameters.

    log(nu - 2) has the mean log 2 and the variance 1. The coefficients have `coefficient_sd`, and
    log sigma and log shape have `log_sd`, all about 0.
    """

    size: int = eqx.field(static=True)
    nuisance: tuple[str, ...] = eqx.field(static=True, converter=tuple)
    coefficient_sd: Real = 10.0
    log_sd: Real = 10.0

    def __check_init__(self) -> None:
        require(self.size >= 1, "size must be at least 1")
        require(self.coefficient_sd > 0, "coefficient_sd must be positive")
        require((self.log_sd > 0) & (self.log_sd <= 100), "log_sd must be above 0, up to 100")

    @property
    def dimension(self) -> int:
        return self.size + len(self.nuisance)

    def sample(self, key: PRNGKeyArray) -> RegressionParameter:
        return self.decode(jax.random.normal(key, (self.dimension,)))

    def log_density(self, position: Position) -> Scalar:
        return -jnp.sum(position**2) / 2

    def decode(self, position: Position) -> RegressionParameter:
        nuisance: dict[str, Real] = {
            name: degrees_of_freedom(z) if name == "nu" else jnp.exp(self.log_sd * z)
            for name, z in zip(self.nuisance, position[self.size :], strict=True)
        }
        return RegressionParameter(self.coefficient_sd * position[: self.size], nuisance)


@final
class WithDelta(AbstractFixedPrior[AugmentedParameter]):
    """For an augmented model: `base` on theta, and independent N(0, `sd`^2) entries of delta."""

    base: AbstractFixedPrior
    sd: Float[Array, " rank"] = eqx.field(converter=lambda sd: jnp.asarray(sd, float))

    def __check_init__(self) -> None:
        require(isinstance(self.base, AbstractFixedPrior), "augmenting needs a prior of fixed size")
        require(self.sd.ndim == 1, "sd must be a vector, with an entry for each of delta")
        require(self.sd >= 0, "sd must not be negative")

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def dimension(self) -> int:
        return self.base.dimension + self.sd.size

    @property
    def loose(self) -> dict[int, float]:
        """The coordinates whose posterior can be far from normal, and where a second mode may be.

        As nu nears 2, delta can stand in for gamma over the whole range of its prior.
        """
        of_delta = dict.fromkeys(range(self.base.dimension, self.dimension), 0.0)
        if isinstance(self.base, MullerNorets) and "nu" in self.base.nuisance:
            return {self.base.size + self.base.nuisance.index("nu"): math.log(0.1 / 2)} | of_delta
        return of_delta

    def sample(self, key: PRNGKeyArray) -> AugmentedParameter:
        base_key, delta_key = jax.random.split(key)
        delta = self.sd * jax.random.normal(delta_key, self.sd.shape)
        return AugmentedParameter(self.base.sample(base_key), delta)

    def log_density(self, position: Position) -> Scalar:
        own, standard = jnp.split(position, [self.base.dimension])
        return self.base.log_density(own) - jnp.sum(standard**2) / 2

    def decode(self, position: Position) -> AugmentedParameter:
        own, standard = jnp.split(position, [self.base.dimension])
        return AugmentedParameter(self.base.decode(own), self.sd * standard)
