"""Workloads C, D and F as a PyMC user would write them for nutpie: compiled once, by Numba."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt

from experiments import posteriors
from experiments.posteriors import CELLS, DRAWS, WARM_UP, Replicate


@functools.cache
def _compiled(log_density: Callable, size: int, shape: tuple[int, ...]) -> Any:
    with pm.Model() as model:
        data = pm.Data("data", np.zeros(shape), shape=shape)
        pm.Potential("posterior", log_density(pm.Flat("z", shape=size), data))
    return nutpie.compile_pymc_model(model, freeze_model=False)


def _replicator(
    log_density: Callable, size: int, simulate: Callable, functional: Callable, low_rank: bool
) -> Replicate:
    compiled = _compiled(log_density, size, simulate(np.random.default_rng(0)).shape)

    def replicate(seed: int) -> np.ndarray:
        trace = nutpie.sample(
            compiled.with_data(data=simulate(np.random.default_rng(seed))),
            draws=DRAWS,
            tune=WARM_UP,
            chains=1,
            seed=seed,
            save_warmup=False,
            progress_bar=False,
            adaptation="low_rank" if low_rank else "diag",
            # An InferenceData takes longer to make than a small posterior does.
            return_raw_trace=True,
        )
        (draws,), _ = trace.get_arrow_trace()
        return functional(np.asarray(pa.array(draws["z"]).flatten()).reshape(-1, size)[-DRAWS:])

    return replicate


def _slope(z: np.ndarray) -> np.ndarray:
    return z[:, 1]


def _log_tilt(z: Any) -> Any:
    return -pt.softplus(-2 * z)


def _process(z: Any, counts: Any) -> Any:
    logits = pt.dot(posteriors.process("eigenvectors", 0).matrix, z)
    return counts @ pt.special.log_softmax(logits) - z @ z / 2


def _student_t(z: Any, data: Any) -> Any:
    x, y = data[0], data[1]
    sigma, nu, errors = pt.exp(z[2]), 2 + pt.exp(z[3]), y - z[0] - z[1] * x
    spread = nu * sigma**2 + errors**2
    score = errors * ((nu + 1) / spread - (nu - 2) / (nu * sigma**2))
    terms = _log_tilt((z[4] + z[5] * x) * score) - (nu + 1) / 2 * pt.log(spread)
    constant = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) + nu / 2 * pt.log(nu * sigma**2)
    prior = z[:3] @ z[:3] / 100 + (z[3] - np.log(2)) ** 2 + z[4:] @ z[4:] / 0.04
    return x.size * constant + terms.sum() - prior / 2


def _weibull(z: Any, data: Any) -> Any:
    (nodes, weights, points, fit), x, logs = posteriors.weibull_rule(), data[0], data[1]
    shape, tilts = pt.exp(z[2]), z[3] + z[4] * x
    offset = pt.gammaln(1 + 1 / shape)
    variance = pt.expm1(pt.gammaln(1 + 2 / shape) - 2 * offset)

    def score(standard: Any) -> Any:
        return shape * pt.expm1(standard) - pt.expm1(standard / shape - offset) / variance

    standard = shape * (logs - z[0] - z[1] * x + offset)
    reach = pt.maximum(abs(z[3] + z[4] * x.min()), abs(z[3] + z[4] * x.max())) + 0.01
    coefficients = pt.dot(fit, pt.log1p(pt.tanh(pt.outer(reach * points, score(nodes))) @ weights))
    masses = coefficients[0]
    for place in range(1, len(points)):
        masses = masses * (tilts / reach) + coefficients[place]
    terms = standard - pt.exp(standard) + _log_tilt(tilts * score(standard)) - masses
    return x.size * z[2] + terms.sum() - z[:3] @ z[:3] / 200 - z[3:] @ z[3:] / 0.08


def process(n: int, low_rank: bool) -> Replicate:
    """Workload C, in the prior's eigenvectors."""
    own = posteriors.process("eigenvectors", n)
    return _replicator(_process, CELLS, own.simulate, own.entropies, low_rank)


def student_t(n: int, low_rank: bool) -> Replicate:
    """Workload D."""
    simulate = functools.partial(posteriors.student_t_data, n=n)
    return _replicator(_student_t, 6, simulate, _slope, low_rank)


def augmented_weibull(n: int, low_rank: bool) -> Replicate:
    """Workload F."""
    simulate = functools.partial(posteriors.weibull_data, n=n)
    return _replicator(_weibull, 5, simulate, _slope, low_rank)
