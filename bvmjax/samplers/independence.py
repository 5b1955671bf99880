"""Metropolis' method with proposals from the Laplace approximation, given heavier tails."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvmjax.core import AbstractPrior, Scalar
from bvmjax.numerics.newton import maximise
from bvmjax.numerics.variates import normal_from_words, open_uniform, standard_normal, word_pairs
from bvmjax.samplers import proposals
from bvmjax.samplers.chains import BURN_IN, CHAINS, AbstractChain, Evaluate, Run
from bvmjax.samplers.interface import Cost
from bvmjax.samplers.laplace import Laplace
from bvmjax.samplers.targets import AbstractTarget

# Where one proposal holds a share of all the weight, about as much lies in places that none has
# reached. Weights up to a few times the mean are no sign of that.
_MOST_UNSEEN_MASS, _USUAL_WEIGHT = 0.001, 8


def _points_at_once(size: int) -> int:
    """Enough for an efficient matrix product, unless they would leave the cache."""
    return 128 if size <= 2**12 else max(2, 2 ** math.floor(math.log2(2**17 / size)))


def _block_size(size: int) -> int:
    """With many coordinates, several replications fill a product, and share their modes' too."""
    return min(_points_at_once(size), 128 if size < 128 else 32)


class Proposal(NamedTuple):
    """`transform` takes `normals` standard normal variates to a point z, and to the log of the
    standard normal density there over the proposal's."""

    normals: int
    transform: Callable[[Array], tuple[Array, Scalar]]
    evaluations: Any = 0
    """Of the posterior's density, in making it."""


class AbstractIndependence(AbstractChain):
    """Proposals that do not depend on the state."""

    name: ClassVar[str] = "independence"
    draws: int = eqx.field(static=True, default=1000)
    thinning: int = 1
    shared: Laplace | None = None

    @abc.abstractmethod
    def proposal(self, key: PRNGKeyArray, target: AbstractTarget, dimension: int) -> Proposal:
        """For one posterior."""

    def run(
        self, key: PRNGKeyArray, target: AbstractTarget, evaluate: Evaluate, start: Laplace
    ) -> Run:
        dimension = start.centre.size
        block_size, steps = min(_block_size(dimension), target.at_once), BURN_IN + self.length
        proposal_key, rounds_key = jax.random.split(key)
        normals, transform, evaluations = self.proposal(proposal_key, target, dimension)

        def weigh(u: Array) -> tuple[Scalar, Array]:
            z, log_ratio = transform(u)
            return target.remainder(z) + log_ratio, evaluate(z)

        def keys_of(index: Array) -> tuple[PRNGKeyArray, PRNGKeyArray]:
            """A round's keys for its blocks of proposals, and for its decisions."""
            proposal_key, decision_key = jax.random.split(jax.random.fold_in(rounds_key, index))
            blocks = math.ceil(CHAINS * steps / block_size)
            return jax.random.split(proposal_key, blocks), decision_key

        def words(block_key: PRNGKeyArray) -> Array:
            return jnp.concatenate(word_pairs(block_key, (block_size // 2, normals)))

        def propose(block_key: PRNGKeyArray) -> tuple[Array, Array]:
            return jax.vmap(weigh)(normal_from_words(words(block_key)))

        def decide(current: tuple, proposal: tuple) -> tuple[tuple, tuple]:
            log_weight, values, threshold = proposal
            accepted = threshold > current[0]
            state = (
                jnp.where(accepted, log_weight, current[0]),
                jnp.where(accepted[:, None], values, current[1]),
            )
            return state, (state[1], accepted)

        # Proposals do not depend on the state, so a round of them is weighed before any decision.
        def add_round(index: Array, carry: tuple) -> tuple:
            state, kept, accepted, heaviest, total, latest = carry
            blocks, decision_key = keys_of(index)
            log_weights, values = (
                x.reshape(-1, CHAINS, *x.shape[2:])[:steps] for x in jax.lax.map(propose, blocks)
            )
            log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
            thresholds = log_weights - jnp.log(open_uniform(decision_key, log_weights.shape))
            state, (path, moves) = jax.lax.scan(decide, state, (log_weights, values, thresholds))
            rounds, times = jnp.divmod(
                jnp.arange(BURN_IN + 1, steps + 1) * self.thinning - 1, steps
            )
            kept = jnp.where((rounds == index)[:, None, None], path[times], kept)
            heaviest = jnp.maximum(heaviest, log_weights.max())
            total = jnp.logaddexp(total, jax.nn.logsumexp(log_weights))
            latest = jnp.where(moves[:, 0], index * steps + jnp.arange(steps), latest).max()
            return state, kept, accepted + moves.mean(dtype=float), heaviest, total, latest

        (functionals,) = jax.eval_shape(evaluate, start.centre).shape
        nothing = jnp.full((self.length, CHAINS, functionals), jnp.nan)
        first = ((jnp.full(CHAINS, -jnp.inf), nothing[0]), nothing, 0.0, -jnp.inf, -jnp.inf, 0)
        _, kept, accepted, heaviest, total, latest = jax.lax.fori_loop(
            0, self.thinning, add_round, first
        )
        # Proposals are not kept, so the last one that the first chain took is drawn again.
        block, row = jnp.divmod(CHAINS * (latest % steps), block_size)
        last = normal_from_words(words(keys_of(latest // steps)[0][block])[row])
        usual_share = _USUAL_WEIGHT / (CHAINS * steps * self.thinning)
        explored = jnp.exp(heaviest - total) < usual_share + _MOST_UNSEEN_MASS
        return Run(
            kept.swapaxes(0, 1),
            explored & start.converged,
            {
                "divergences": jnp.zeros(()),
                # A density costs half of what its gradient does.
                "gradients": jnp.asarray(CHAINS * self.length * self.thinning + evaluations, float)
                / 2,
                "acceptance": accepted / self.thinning,
            },
            transform(last)[0],
        )


@final
class Independence(AbstractIndependence):
    """Each coordinate of a proposal is u + b u^3, for a standard normal u.

    Its tails are heavier than exponential. The vector b has the length `heaviness`, and lies along
    the coordinates that the data inform, so its price in acceptance is the same in any dimension.
    With `recentred`, proposals are shifted from the mode to where a skewed posterior has its mass.
    """

    heaviness: float = 0.05
    recentred: bool = True

    def _centre(self, key: PRNGKeyArray, target: AbstractTarget, dimension: int) -> Array:
        """The mean of the nearest normal law with unit variances, from antithetic points."""

        def search() -> Array:
            noise = standard_normal(key, (_points_at_once(dimension) // 2, dimension))
            noise = jnp.concatenate([noise, -noise])
            at_once = min(_block_size(dimension), target.at_once)
            each: Callable = functools.partial(target.remainder)
            # A gradient would keep all the batches in memory.
            each = each if at_once == len(noise) else jax.checkpoint(each)

            def average(centre: Array) -> Scalar:
                values = jax.lax.map(each, centre[None] + noise, batch_size=at_once)
                return values.mean() - centre @ centre / 2

            return maximise(average, origin, lambda _, slope: slope, tolerance=0.05)[0]

        origin = jnp.zeros(dimension)
        return jax.lax.cond(self.recentred, search, lambda: origin).astype(jnp.float32)

    def proposal(self, key: PRNGKeyArray, target: AbstractTarget, dimension: int) -> Proposal:
        informed = target.informed(dimension) + 1e-30
        bend = (self.heaviness * informed / jnp.linalg.norm(informed)).astype(jnp.float32)
        centre = self._centre(key, target, dimension)

        def transform(u: Array) -> tuple[Array, Scalar]:
            stretch = bend * u**2
            shift = centre + stretch * u
            log_ratio = jnp.log(1 + 3 * stretch) - shift * (u + shift / 2)
            return u + shift, log_ratio.sum().astype(float)

        return Proposal(dimension, transform)

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        return self._cost(prior, functionals, 10 * _block_size(max(prior.sizes)) + 60, 1)


@final
class AdaptiveIndependence(AbstractIndependence):
    """Proposals from a mixture of t laws, which `stages` rounds fit to each posterior."""

    thinning: int = 3
    stages: int = 3

    def proposal(self, key: PRNGKeyArray, target: AbstractTarget, dimension: int) -> Proposal:
        mixture = proposals.fit(key, target, dimension, self.stages)

        def transform(u: Array) -> tuple[Array, Scalar]:
            z = mixture.transform(u)
            return z, -z @ z / 2 - mixture.log_density(z)

        return Proposal(mixture.normals, transform, self.stages * proposals.stage_size(dimension))

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        dimension = getattr(prior, "dimension", 0)
        size = proposals.stage_size(dimension)
        cost = self._cost(
            prior, functionals, 1340, 1 + self.stages * size / self.draws / self.thinning
        )
        return cost.plus(32 * (proposals.COMPONENTS + 2) * size * dimension, 0)
