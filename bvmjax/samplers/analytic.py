"""The posterior of a functional from its cumulants, with no draws."""

from collections.abc import Sequence
from typing import ClassVar, final

from jaxtyping import PRNGKeyArray

from bvmjax.core import (
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    CornishFisher,
)
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, conjugate

CDF_TOLERANCE = 0.001


@final
class Analytic(AbstractSampler):
    """A Cornish-Fisher expansion, reliable where its error in the CDF is under 0.001."""

    name: ClassVar[str] = "analytic"

    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        posterior = conjugate(prior).update(statistic)
        marginals = [CornishFisher(*posterior.cumulants(functional)) for functional in functionals]
        return [
            Inference(marginal, marginal.error < CDF_TOLERANCE, {"cdf_error": marginal.error})
            for marginal in marginals
        ]

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        nodes = prior.size * conjugate(prior).quadrature_nodes
        return Cost(
            bytes=(4000 + 130 * prior.size + 50 * nodes) * functionals,
            nanoseconds=(2000 + 10 * nodes) * functionals,
        )
