"""Raising the likelihood to a power, and undoing what that does to a posterior's spread."""

from typing import Any

import equinox as eqx
import jax

from bvmjax.core import AbstractMarginal, CornishFisher, Counts, Draws, Mixture, Tempered
from bvmjax.models import Autoregression, Density, WhiteNoise
from bvmjax.numerics.checks import require


def _check(power: float) -> None:
    require(0 < power <= 1, "the power of the likelihood must be above 0, and at most 1")


def temper(model: Any, statistic: Any, power: float) -> Any:
    """The statistic from which a sampler gives the posterior of the likelihood to this power.

    Where the log-likelihood is linear in the statistic, conjugate priors stay conjugate.
    """
    _check(power)
    if power == 1:
        return statistic
    if isinstance(model, Density):
        return Counts(power * statistic.counts, whole=False)
    if isinstance(model, WhiteNoise | Autoregression):
        return jax.tree.map(lambda x: power * x, statistic)
    return Tempered(statistic, power)


def rescale(marginal: AbstractMarginal, power: float) -> AbstractMarginal:
    """A tempered posterior, shrunk about its mean by sqrt(power).

    The repair is that of L'Huillier, Travis, Castillo and Ray (2023).
    """
    _check(power)
    factor = power**0.5

    def shrunk(points: Any) -> Any:
        return marginal.mean + factor * (points - marginal.mean)

    if isinstance(marginal, Draws):
        moved = eqx.tree_at(lambda law: (law.draws, law.ordered), marginal, replace_fn=shrunk)
    elif isinstance(marginal, Mixture):
        laws = marginal.components
        parts = (shrunk(laws.mean), factor * laws.sd)
        moved = eqx.tree_at(lambda law: (law.components.mean, law.components.sd), marginal, parts)
    elif isinstance(marginal, CornishFisher):
        moved = marginal
    else:
        raise TypeError(f"a {type(marginal).__name__} cannot be rescaled")
    return eqx.tree_at(lambda law: law.sd, moved, factor * marginal.sd)
