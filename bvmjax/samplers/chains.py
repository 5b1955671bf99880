"""What all Markov chains share: Laplace coordinates before, and diagnostics after."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFixedPrior,
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    AbstractRandomised,
    AbstractStatistic,
    Draws,
    Scalar,
)
from bvmjax.core.statistics import untempered
from bvmjax.models import Augmented
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics.checks import require, require_float64
from bvmjax.numerics.special import largest
from bvmjax.priors import Brownian, WithDelta
from bvmjax.priors.steps import AbstractSteps
from bvmjax.samplers import laplace
from bvmjax.samplers.diagnostics import measure
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, Sample, noise_key
from bvmjax.samplers.specification import check_around
from bvmjax.samplers.targets import AbstractTarget, in_laplace_coordinates, quadrature_error

CHAINS = 2
# Chains start from the Laplace approximation, and forget it in this many draws.
BURN_IN = 12
LEAST_EFFECTIVE_SHARE = 0.4
_LEAST_WORST_SHARE = 0.1
_MIN_DRAWS = 100
MAX_DIVERGENT_SHARE = 0.001
MOST_QUADRATURE_ERROR = 0.01
# They give a log Bayes factor to about 0.04, far below its spread between data sets.
_CHECK_DRAWS = 512
_DRAWS_AT_ONCE = 32

Evaluate = Callable[[Float[Array, " dimension"]], Float[Array, " functionals"]]


class Run(NamedTuple):
    """The functionals along the chains, and whether the method's own check passes."""

    values: Float[Array, "chains length functionals"]
    sound: Bool[Array, ""]
    counts: dict[str, Scalar]
    """`divergences`, `gradients` and `acceptance`."""
    last: Float[Array, " dimension"]
    """Where the first chain ended."""


class AbstractChain(AbstractSampler):
    """Two chains in Laplace coordinates, which keep one draw in `thinning` transitions.

    Without a `shared` approximation from a pilot, each posterior gets its own. All numbers but
    `draws` may be traced, so another attempt with more work needs no other compilation.
    """

    draws: eqx.AbstractVar[int]
    thinning: eqx.AbstractVar[int]
    shared: eqx.AbstractVar[laplace.Laplace | None]
    specification: bool = eqx.field(static=True, default=False, kw_only=True)
    """Whether the diagnostics of an augmented model get a rough `check_specification`."""
    fineness: int = eqx.field(static=True, default=1, kw_only=True)
    """The factor on the nodes of an augmented model's quadrature."""
    needs_constant: ClassVar[bool] = True
    """Whether it evaluates the normalising constant of an augmented model."""

    def __check_init__(self) -> None:
        require(self.draws >= _MIN_DRAWS, f"diagnosing a chain takes at least {_MIN_DRAWS} draws")

    @property
    def length(self) -> int:
        """The draws of one chain."""
        return math.ceil(self.draws / CHAINS)

    @abc.abstractmethod
    def run(
        self, key: PRNGKeyArray, target: AbstractTarget, evaluate: Evaluate, start: laplace.Laplace
    ) -> Run:
        """Run the chains, and keep what `evaluate` makes of each draw."""

    def fitted(self, model: AbstractModel, prior: AbstractPrior, pilot: AbstractStatistic) -> Self:
        if not isinstance(prior, AbstractFixedPrior) or laplace.has_independent_coordinates(
            model, prior
        ):
            return self
        if isinstance(model, Augmented) and isinstance(prior, WithDelta):
            # Only the centre is shared, and the base model gives one sooner.
            base = _approximate(model.base, prior.base, pilot)
            centre = jnp.pad(base.centre, (0, prior.sd.size))
            return dataclasses.replace(self, shared=dataclasses.replace(base, centre=centre))
        return dataclasses.replace(self, shared=_approximate(model, prior, pilot))

    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        prior = _fixed(prior)
        if prior.dimension == 0:
            only = prior.decode(jnp.zeros(0))
            values = _with_noise(key, functionals, prior.decode, jnp.zeros((self.draws, 0)))
            return [Inference(Draws(each), jnp.array(True), {}, only) for each in values.T]

        is_random = any(isinstance(each, AbstractRandomised) for each in functionals)

        def evaluate(target: AbstractTarget, z: Array) -> Array:
            if is_random:
                return z.astype(float)
            parameter = target.decode(z)
            return jnp.stack([functional(parameter) for functional in functionals])

        run, target = self._checked_run(key, model, prior, statistic, evaluate)
        values, sound, counts, last = run
        if is_random:
            path = values.reshape(-1, prior.dimension)
            values = _with_noise(key, functionals, target.decode, path)
            values = values.reshape(CHAINS, self.length, -1)
        judged = (
            self.diagnose(values[..., i], counts["divergences"]) for i in range(len(functionals))
        )
        last_draw = target.decode(last)
        return [
            Inference(each.marginal, each.reliable & sound, each.diagnostics | counts, last_draw)
            for each in judged
        ]

    def sample(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
    ) -> Sample:
        """The diagnostics are the worst of any coordinate, so their limits are wider."""
        require_float64("computing a posterior")
        prior = _fixed(prior)
        require(prior.dimension > 0, "this prior has no free coordinate; use Exact")
        run, target = self._checked_run(key, model, prior, statistic, lambda _, z: z.astype(float))
        path, sound, counts, _ = run
        each = jax.lax.map(measure, jnp.moveaxis(path, -1, 0))
        worst = {name: largest(x) if name == "r_hat" else -largest(-x) for name, x in each.items()}
        reliable = (
            sound
            & (worst["ess_tail"] >= _LEAST_WORST_SHARE * self.draws)
            & (worst["r_hat"] < 1 + max(0.05, 30 / self.draws))
            & self._few_divergences(counts["divergences"])
        )
        draws = jax.vmap(lambda z: target.decode(z), out_axes=-1)(path.reshape(-1, prior.dimension))
        return Sample(draws, reliable, worst | counts, CHAINS)

    def _target(
        self, model: AbstractModel, prior: AbstractFixedPrior, statistic: Any, mode: laplace.Laplace
    ) -> AbstractTarget:
        return in_laplace_coordinates(model, prior, statistic, mode)

    def _laplace(
        self, model: AbstractModel, prior: AbstractFixedPrior, statistic: AbstractStatistic
    ) -> laplace.Laplace:
        if self.shared is None:
            return laplace.approximate(model, prior, laplace.alone(statistic))
        if isinstance(model, Augmented | AbstractLinearIndex):
            # Regressors and outliers change the curvature too much for it to be shared.
            return laplace.approximate(model, prior, laplace.alone(statistic), self.shared.centre)
        return laplace.recentre(self.shared, laplace.log_posterior(model, prior, statistic))

    def _checked_run(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractFixedPrior,
        statistic: Any,
        describe: Callable[[AbstractTarget, Array], Array],
    ) -> tuple[Run, AbstractTarget]:
        if isinstance(model, Augmented):
            model = dataclasses.replace(model, fineness=self.fineness * model.fineness)
        mode = self._laplace(model, prior, statistic)
        target = self._target(model, prior, statistic, mode)
        run = self.run(key, target, lambda z: describe(target, z), mode)
        if self.specification and isinstance(model, Augmented) and isinstance(prior, WithDelta):
            arguments = (jax.random.fold_in(key, CHAINS), model, prior, statistic, mode)
            found = check_around(
                *arguments, _CHECK_DRAWS, 0, target if self.needs_constant else None
            )
            run = run._replace(counts=run.counts | found._asdict())
        if self.needs_constant and isinstance(model, Augmented) and model.constant == "quadrature":
            error = quadrature_error(model, untempered(statistic), target, prior.dimension)
            sound = run.sound & (error < MOST_QUADRATURE_ERROR)
            run = run._replace(sound=sound, counts=run.counts | {"quadrature_error": error})
        return run, target

    def _few_divergences(self, divergences: Scalar) -> Bool[Array, ""]:
        return divergences <= MAX_DIVERGENT_SHARE * CHAINS * self.length * self.thinning

    def diagnose(self, chains: Float[Array, "chains length"], divergences: Scalar) -> Inference:
        """Judge the draws of one functional.

        They need a tail effective sample size of 40% of the draws, an R-hat under 1.01 (or
        1 + 10 / draws, as few draws make it noisy), and at most one divergence in 1,000.
        """
        measures = measure(chains)
        reliable = (
            (measures["ess_tail"] >= LEAST_EFFECTIVE_SHARE * self.draws)
            & (measures["r_hat"] < 1 + max(0.01, 10 / self.draws))
            & self._few_divergences(divergences)
        )
        return Inference(Draws(chains.ravel(), measures["ess_tail"]), reliable, measures)

    def _cost(
        self, prior: AbstractPrior, functionals: int, vectors: int, evaluations: float
    ) -> Cost:
        """For chains that hold `vectors` at once, and take `evaluations` for a transition."""
        size = max(prior.sizes)
        linear = isinstance(
            prior, AbstractConjugatePrior | AbstractSteps | Brownian | laplace.Factorising
        )
        matrix = (
            0 if linear or not isinstance(prior, AbstractFixedPrior) else size * prior.dimension
        )
        own_matrix = matrix if self.shared is None else 0
        return Cost(
            bytes=8 * vectors * (size + 32) + 400 * self.draws * functionals + 64 * own_matrix,
            nanoseconds=self.draws * self.thinning * evaluations * (500 + 15 * size + matrix / 50)
            + own_matrix * size,
            shared_bytes=4 * (matrix - own_matrix),
            likelihoods=self.draws * self.thinning * evaluations,
            likelihoods_at_once=vectors // 10,
        )


def _with_noise(
    key: PRNGKeyArray,
    functionals: Sequence[AbstractFunctional],
    decode: Callable[[Array], Any],
    path: Float[Array, "draws dimension"],
) -> Float[Array, "draws functionals"]:
    """Along a path, with fresh noise even where a chain has stayed in place."""
    blocks = math.ceil(len(path) / _DRAWS_AT_ONCE)
    places = jnp.arange(blocks * _DRAWS_AT_ONCE).reshape(blocks, -1) % len(path)

    def evaluate(block: tuple[PRNGKeyArray, Array]) -> Array:
        parameters = jax.vmap(lambda z: decode(z), out_axes=-1)(path[block[1]])
        return jnp.stack([each.with_noise(block[0], parameters) for each in functionals], axis=1)

    values = jax.lax.map(evaluate, (jax.random.split(noise_key(key), blocks), places))
    return values.reshape(-1, len(functionals))[: len(path)]


def _fixed(prior: AbstractPrior) -> AbstractFixedPrior:
    if not isinstance(prior, AbstractFixedPrior):
        raise TypeError("a Markov chain needs a prior of fixed dimension; use Exact")
    return prior


_approximate = eqx.filter_jit(laplace.approximate)
