"""The posterior of a functional from its cumulants, with no draws."""

from collections.abc import Sequence
from typing import ClassVar, final

import equinox as eqx
from jaxtyping import PRNGKeyArray

from bvmjax.core import (
    AbstractFunctional,
    AbstractMarginal,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    Scalar,
)
from bvmjax.priors import RandomSize
from bvmjax.samplers import mixtures
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, conjugate, expansion

CDF_TOLERANCE = 0.001


@final
class Analytic(AbstractSampler):
    """A Cornish-Fisher expansion, reliable where its error in the CDF is under 0.001."""

    name: ClassVar[str] = "analytic"
    window: mixtures.Window | None = eqx.field(static=True, default=None)

    def fitted(
        self, model: AbstractModel, prior: AbstractPrior, pilot: AbstractStatistic
    ) -> "Analytic":
        return (
            Analytic(mixtures.Window.around(prior, pilot))
            if isinstance(prior, RandomSize)
            else self
        )

    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        if isinstance(prior, RandomSize):
            probabilities = prior.size_posterior(statistic)
            window = self.window or mixtures.Window.whole(prior)
            return [
                mixtures.with_sizes(_judged(*mixture), prior, probabilities)
                for mixture in mixtures.expand(prior, statistic, probabilities, functionals, window)
            ]
        posterior = conjugate(prior).update(statistic)
        marginals = [expansion(posterior, functional) for functional in functionals]
        return [_judged(marginal, marginal.error) for marginal in marginals]

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        if isinstance(prior, RandomSize):
            laws, window = prior.family, self.window or mixtures.Window.whole(prior)
            each = _cost(window.width, laws.quadrature_nodes, functionals * window.components)
            return mixtures.add_evidence(each, prior)
        return _cost(conjugate(prior).size, conjugate(prior).quadrature_nodes, functionals)


def _judged(marginal: AbstractMarginal, error: Scalar) -> Inference:
    return Inference(marginal, error < CDF_TOLERANCE, {"cdf_error": error})


def _cost(size: int, nodes: int, expansions: int) -> Cost:
    return Cost(
        bytes=(4000 + (130 + 50 * nodes) * size) * expansions,
        nanoseconds=(2000 + 10 * nodes * size) * expansions,
    )
