"""What the theory measures on one replication."""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractPrior, Scalar
from bvmjax.priors import RandomSize
from bvmjax.samplers import Inference, mixtures
from bvmjax.samplers.interface import conjugate
from bvmjax.study.estimators import AbstractEstimator
from bvmjax.study.rulers import AbstractRuler
from bvmjax.theory import limit_distances


class Evidence(NamedTuple):
    """One replication, with the inferences of its functionals stacked on a first axis."""

    data: Any
    statistic: Any
    inferences: Inference


@final
class Examiner(eqx.Module):
    """For one cell."""

    estimator: AbstractEstimator
    ruler: AbstractRuler
    n: Scalar
    variances: Float[Array, " functionals"]

    def __call__(
        self, key: PRNGKeyArray, prior: AbstractPrior, evidence: Evidence, corrections: Array
    ) -> dict[str, Array]:
        """The columns of the rows. A correction moves the posterior, and so its centring."""
        estimate_key, draw_key = jax.random.split(key)
        estimates = self.estimator(estimate_key, evidence.data, evidence.statistic)
        distances = jax.vmap(limit_distances, (0, 0, 0, None))(
            evidence.inferences.marginal, estimates + corrections, self.variances, self.n
        )
        squared_error = self._squared_error(draw_key, prior, evidence)
        return {
            "efficient_estimate": estimates,
            "bvm_distance": distances.kolmogorov,
            "lipschitz_distance": distances.lipschitz,
            "squared_error": jnp.full_like(estimates, squared_error),
        }

    def _squared_error(self, key: PRNGKeyArray, prior: AbstractPrior, evidence: Evidence) -> Scalar:
        first = jax.tree.map(lambda x: x[0], evidence.inferences)
        if first.last_draw is not None:
            return self.ruler.of_draw(first.last_draw)
        size_key, draw_key = jax.random.split(key)
        if isinstance(prior, RandomSize):
            probabilities = first.diagnostics["size_probabilities"]
            posterior = mixtures.given_drawn_size(
                size_key, prior, evidence.statistic, probabilities
            )
        else:
            posterior = conjugate(prior).update(evidence.statistic)
        return self.ruler.of_posterior(draw_key, posterior)
