"""Every model, prior, sampler and correction, with parameters that nothing was tuned to."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from experiments import peers
from experiments.workloads import Study, repaired, study_of

_DECAYS, _SLOPE, _TANH, _STEP_RATE = (0.8, 0.4), -1.3, 1.2, 12


class Setting(NamedTuple):
    """A study at one size, with the least work that a replication can do."""

    study: Study
    observed: int
    """The variates of a data set, or of its sufficient statistic."""
    dimension: int
    """The variates of a posterior draw."""
    operations: float
    """Of floating point, in one evaluation of the posterior or the functional."""
    script: Callable[[np.random.Generator, float, int], np.ndarray] | None = None
    """The peer in NumPy. Where there is none, it is NumPyro."""


class Case(NamedTuple):
    """`sizes` are the small, the usual and the large one."""

    at: Callable[[int], Setting]
    unit: str
    sizes: tuple[int, int, int]


def _sieve(kind: str, script: Any, size: int, sampler: str = "auto", **keys: float) -> Setting:
    prior = {"kind": f"{kind}_sieve", "decay": _DECAYS[1], "size": size, **keys}
    truth, method = {"kind": "power_sequence", "decay": _DECAYS[0]}, {"sampler": sampler}
    study = study_of(20 * size, "white_noise", truth, "squared_norm", method | {"prior": prior})
    script = script and functools.partial(script, sieve=(size, *_DECAYS), **keys)
    return Setting(study, size, size, 4 * size, script)


def _rescaled(size: int) -> Setting:
    setting = _sieve("gaussian", functools.partial(peers.gaussian_draws, tempering=0.7), size)
    return setting._replace(study=repaired(setting.study, "rescale", tempering=0.7))


def _recentred(size: int) -> Setting:
    def script(rng: np.random.Generator, n: float, count: int, **keys: Any) -> np.ndarray:
        return peers.gaussian_draws(rng, n, count, **keys) - 2 * size / n

    setting = _sieve("gaussian", script, size, "exact")
    return setting._replace(study=repaired(setting.study, "recentre"))


def _density(n: int, prior: Study, **method: str) -> Study:
    truth = {"kind": "linear_density", "slope": _SLOPE}
    return study_of(n, "density", truth, "negative_entropy", method | {"prior": prior})


def _histogram(correction: str, bins: int) -> Setting:
    prior, one_step = {"kind": "histogram", "size": bins, "concentration": 2}, correction != "none"
    script = functools.partial(
        peers.dirichlet_draws, bins=bins, concentration=2, one_step=one_step, slope=_SLOPE
    )
    study = _density(70 * bins, prior, correction=correction)
    return Setting(study, bins, bins * (1 + one_step), 4 * bins, script)


def _poisson_bins(n: int) -> Setting:
    # The peer is told a range that is just wide enough.
    likely = math.ceil(0.3 * n ** (1 / 3))
    sizes = np.arange(1, 2 * likely + 12)
    script = functools.partial(peers.random_bins, sizes=sizes, rate=8, slope=_SLOPE)
    study = _density(n, {"kind": "histogram", "rate": 8})
    return Setting(study, len(sizes) ** 2 // 3, likely, 4 * likely, script)


def _process(sampler: str, prior: Study, grid: int) -> Setting:
    study = _density(3000, prior | {"grid": grid}, sampler=sampler)
    # The rank of a smooth process is what its covariance has above rounding.
    rank = min(grid, 16) if prior["kind"] == "squared_exponential" else grid
    return Setting(study, grid, rank, grid * (8 if prior["kind"] == "brownian" else 2 * rank))


def _steps(n: int) -> Setting:
    prior = {"kind": "steps", "bound": 3, "width": 4, "rate": _STEP_RATE}
    truth = {"kind": "tanh_map", "scale": _TANH}
    study = study_of(n, "autoregression", truth, "weighted_norm", {"prior": prior})
    likely = math.ceil(1.2 * n ** (1 / 3))
    sizes = np.arange(max(2, likely // 2 - 5), 2 * likely + 18)
    script = functools.partial(peers.random_steps, sizes=sizes, scale=_TANH, rate=_STEP_RATE)
    return Setting(study, n, likely, 2 * 16**2 * (likely + 5), script)


def _regression(model: str, truth: Study, method: Study, n: int) -> Setting:
    method = method | {"prior": {"kind": "muller_norets"}}
    size = len(truth.get("beta", [0]))
    slope = {"psi": {"kind": "coefficient", "index": size - 1}}
    study = study_of(n, model, truth, "", method) | {"functionals": slope}
    study["model"] |= {"nu": truth["nu"]} if model == "student_t_location" else {}
    dimension = size * (1 + method.get("augment", False)) + 1
    return Setting(study, n * size, dimension, n * (2 * dimension + 4))


def _case(unit: str, sizes: tuple[int, int], at: Callable, *given: Any, **keys: Any) -> Case:
    return Case(functools.partial(at, *given, **keys), unit, (*sizes, 10 * sizes[1]))


_COEFFICIENTS, _BINS, _CELLS = ("coefficients", (25, 700)), ("bins", (12, 150)), ("cells", (16, 90))
_ROWS = ("observations", (80, 700))
CASES = {
    "gaussian_sieve, rescale": _case(*_COEFFICIENTS, _rescaled),
    "gaussian_sieve, exact, recentre": _case(*_COEFFICIENTS, _recentred),
    "uniform_sieve": _case(*_COEFFICIENTS, _sieve, "uniform", peers.uniform_draws, bound=3),
    "laplace_sieve": _case(*_COEFFICIENTS, _sieve, "laplace", peers.laplace_draws),
    "student_sieve": _case(*_COEFFICIENTS, _sieve, "student", None, nu=5),
    "histogram": _case(*_BINS, _histogram, "none"),
    "histogram, one_step": _case(*_BINS, _histogram, "one_step"),
    "histogram, Poisson bins": _case("observations", (2000, 300_000), _poisson_bins),
    "brownian": _case(*_CELLS, _process, "auto", {"kind": "brownian", "scale": 1.5}),
    "riemann_liouville, hmc": _case(
        *_CELLS, _process, "hmc", {"kind": "riemann_liouville", "alpha": 0.7}
    ),
    "matern, nuts": _case(
        *_CELLS, _process, "nuts", {"kind": "matern", "nu": 1.5, "length_scale": 0.4}
    ),
    "squared_exponential, independence": _case(
        *_CELLS, _process, "independence", {"kind": "squared_exponential", "length_scale": 0.3}
    ),
    "steps": _case("observations", (400, 6000), _steps),
    "student_t_location, augmented, latent": _case(
        "observations",
        (30, 100),
        _regression,
        "student_t_location",
        {"kind": "skew_t_location", "nu": 4, "local_skew": 1},
        {"augment": True, "sampler": "latent"},
    ),
    "student_t_regression": _case(
        *_ROWS,
        _regression,
        "student_t_regression",
        {"kind": "skew_t_regression", "nu": 4, "beta": [0.5, -2, 1]},
        {},
    ),
    "weibull_regression, augmented": _case(
        *_ROWS,
        _regression,
        "weibull_regression",
        {"kind": "weibull_regression", "shape": 0.8, "beta": [0.3, -0.5]},
        {"augment": True},
    ),
}
