"""Independent draws from a posterior that is known in closed form."""

import math
from collections.abc import Sequence
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvmjax.core import AbstractFunctional, AbstractModel, AbstractPrior, AbstractStatistic, Draws
from bvmjax.numerics.checks import require, require_float64
from bvmjax.priors import RandomSize
from bvmjax.samplers import mixtures
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, Sample, conjugate, noise_key

_LANES = 32


@final
class Exact(AbstractSampler):
    """Independent draws, reduced to the functionals block by block."""

    name: ClassVar[str] = "exact"
    draws: int = eqx.field(static=True, default=1000)
    width: int | None = eqx.field(static=True, default=None)
    """Under a random size, the largest that a draw may have. By default it is the prior's."""

    def __check_init__(self) -> None:
        require(self.draws >= 2, "draws must be at least 2")

    def _blocks(self, size: int) -> tuple[int, int]:
        """The number of blocks and of draws in each. They fix the stream, on any device."""
        # A block fits a CPU's cache, and its draws fill whole vector registers.
        most = max(2 ** math.floor(14.5 - math.log2(size)), _LANES) if size <= 2**18 else 1
        block_size = min(most, math.ceil(self.draws / _LANES) * _LANES)
        return math.ceil(self.draws / block_size), block_size

    def fitted(
        self, model: AbstractModel, prior: AbstractPrior, pilot: AbstractStatistic
    ) -> "Exact":
        if not isinstance(prior, RandomSize):
            return self
        width = mixtures.Window.around(prior, pilot).width
        return Exact(self.draws, width) if width < prior.sizes[-1] else self

    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        diagnostics = {"ess_tail": jnp.asarray(self.draws, float)}
        if isinstance(prior, RandomSize):
            probabilities, width = prior.size_posterior(statistic), self.width or prior.sizes[-1]
            mixed, fits = mixtures.draw(
                key, prior, statistic, probabilities, functionals, self.draws, width
            )
            inferences = (Inference(Draws(each), fits, diagnostics) for each in mixed)
            return [mixtures.with_sizes(each, prior, probabilities) for each in inferences]

        posterior = conjugate(prior).update(statistic)
        blocks, block_size = self._blocks(prior.sizes[-1])

        def draw_block(block_key: PRNGKeyArray) -> list[Array]:
            parameters = posterior.sample(block_key, block_size)
            return [
                functional.with_noise(noise_key(block_key), parameters)
                for functional in functionals
            ]

        values = jax.lax.map(draw_block, jax.random.split(key, blocks))
        marginals = [Draws(value.ravel()[: self.draws]) for value in values]
        return [Inference(marginal, jnp.array(True), diagnostics) for marginal in marginals]

    def sample(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
    ) -> Sample:
        require_float64("computing a posterior")
        diagnostics = {"ess_tail": jnp.asarray(self.draws, float)}
        if not isinstance(prior, RandomSize):
            parameters = conjugate(prior).update(statistic).sample(key, self.draws)
            return Sample(parameters, jnp.array(True), diagnostics)
        probabilities = prior.size_posterior(statistic)
        parameters = mixtures.draw_parameters(key, prior, statistic, probabilities, self.draws)
        return Sample(parameters, mixtures.within_range(prior, probabilities), diagnostics)

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        if isinstance(prior, RandomSize):
            width = self.width or prior.sizes[-1]
            block_size = mixtures.block_size(self.draws, width)
            return mixtures.add_evidence(self._cost(width, block_size, functionals), prior)
        size = prior.sizes[-1]
        return self._cost(size, self._blocks(size)[1], functionals)

    def _cost(self, size: int, block_size: int, functionals: int) -> Cost:
        return Cost(
            bytes=100 * size * (block_size + 1) + 64 * self.draws * functionals,
            nanoseconds=10 * self.draws * (size + functionals),
        )
