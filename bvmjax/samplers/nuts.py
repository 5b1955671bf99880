"""The No-U-Turn sampler, through BlackJAX. It uses no conjugacy."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    Draws,
    Scalar,
)
from bvmjax.numerics import standard_normal
from bvmjax.numerics.checks import require
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference
from bvmjax.samplers.standardise import centre_and_scale

_MIN_DRAWS = 100
_CHAINS = 2
_WARM_UP = 100
_MAX_DOUBLINGS = 9
_MAX_DIVERGENT_SHARE = 0.001


@contextlib.contextmanager
def _standard_promotion() -> Iterator[None]:
    """BlackJAX mixes integers, booleans and floats, which a strict host program would refuse."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@jax.jit
def _measure(chains: Float[Array, "chains length"]) -> dict[str, Scalar]:
    from blackjax import diagnostics

    with _standard_promotion():
        return {
            "ess_tail": diagnostics.ess_tail(chains),
            "ess_bulk": diagnostics.ess_bulk(chains),
            "r_hat": diagnostics.rhat(chains),
        }


@final
class Nuts(AbstractSampler):
    """Two chains in standardised coordinates, each with its own warm-up of the step size.

    Each draw takes `thinning` transitions. It and `target_acceptance` may be traced, so a
    second attempt with more work needs no second compilation.
    """

    name: ClassVar[str] = "nuts"
    draws: int = eqx.field(static=True, default=1000)
    thinning: int = 1
    target_acceptance: float = 0.8

    def __check_init__(self) -> None:
        require(self.draws >= _MIN_DRAWS, f"diagnosing a chain takes at least {_MIN_DRAWS} draws")

    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        def log_posterior(position: Array) -> Scalar:
            log_likelihood = model.log_likelihood(prior.decode(position), statistic)
            return log_likelihood + prior.log_density(position)

        def evaluate(position: Array) -> list[Scalar]:
            return [functional(prior.decode(position)) for functional in functionals]

        if prior.dimension == 0:
            points = [Draws(jnp.full(self.draws, value)) for value in evaluate(jnp.zeros(0))]
            return [Inference(point, jnp.array(True), {}) for point in points]

        centre, scale = centre_and_scale(log_posterior, prior.dimension)

        def run_chain(chain_key: PRNGKeyArray) -> tuple[list[Array], Array]:
            return self._chain(
                chain_key,
                lambda z: log_posterior(centre + scale * z),
                lambda z: evaluate(centre + scale * z),
                prior.dimension,
            )

        with _standard_promotion():
            values, divergences = jax.vmap(run_chain)(jax.random.split(key, _CHAINS))
        return [self.diagnose(value, divergences.sum()) for value in values]

    def _chain(
        self,
        key: PRNGKeyArray,
        log_density: Callable[[Array], Scalar],
        evaluate: Callable[[Array], list[Scalar]],
        dimension: int,
    ) -> tuple[list[Array], Array]:
        """The functionals along one chain, and its number of divergent transitions."""
        import blackjax  # Only studies that use it pay for its import.
        from blackjax.adaptation.step_size import dual_averaging_adaptation

        kernel = blackjax.nuts.build_kernel()
        start_tuning, tune, tuned_step_size = dual_averaging_adaptation(self.target_acceptance)

        def transition(warming: Array, _: Array, carry: tuple) -> tuple:
            key, state, tuning, divergences = carry
            key, step_key = jax.random.split(key)
            step_size = jnp.where(warming, jnp.exp(tuning.log_step_size), tuned_step_size(tuning))
            state, info = kernel(
                step_key, state, log_density, step_size, jnp.ones(dimension), _MAX_DOUBLINGS
            )
            tuned = tune(tuning, info.acceptance_rate)
            tuning = jax.tree.map(lambda new, old: jnp.where(warming, new, old), tuned, tuning)
            return key, state, tuning, divergences + (info.is_divergent & ~warming)

        # One loop serves warm-up and sampling, so the kernel is compiled once.
        def draw(carry: tuple, warming: Array) -> tuple[Any, list[Scalar]]:
            carry = jax.lax.fori_loop(
                0, self.thinning, jax.tree_util.Partial(transition, warming), carry
            )
            return carry, evaluate(carry[1].position)

        start_key, chain_key = jax.random.split(key)
        state = blackjax.nuts.init(standard_normal(start_key, (dimension,)), log_density)
        start = (chain_key, state, start_tuning(dimension**-0.25), jnp.zeros(()))
        warming = jnp.arange(_WARM_UP + math.ceil(self.draws / _CHAINS)) < _WARM_UP
        (*_, divergences), values = jax.lax.scan(draw, start, warming)
        return [value[_WARM_UP:] for value in values], divergences

    def diagnose(self, chains: Float[Array, "chains length"], divergences: Scalar) -> Inference:
        """Judge the draws of one functional.

        They need a tail effective sample size of 40% of the draws, an R-hat under 1.01 (or
        1 + 10 / draws, as few draws make it noisy), and at most one divergence in 1,000.
        """
        # In JAX 0.11, FFTs that are large enough to be split over CPU threads can deadlock.
        measures = jax.lax.platform_dependent(
            chains, cpu=jax.custom_batching.sequential_vmap(_measure), default=_measure
        )
        reliable = (
            (measures["ess_tail"] >= 0.4 * self.draws)
            & (measures["r_hat"] < 1 + max(0.01, 10 / self.draws))
            & (divergences <= _MAX_DIVERGENT_SHARE * chains.size * self.thinning)
        )
        marginal = Draws(chains.ravel(), measures["ess_tail"])
        return Inference(marginal, reliable, measures | {"divergences": divergences})

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        transitions = (self.draws + _CHAINS * _WARM_UP) * self.thinning
        return Cost(
            bytes=2000 * prior.size + 400 * self.draws * functionals,
            nanoseconds=transitions * 3 * prior.size**0.25 * (2000 + 30 * prior.size),
        )
